# Stands in for a pager or a deploy system. A real one would send SEMEL_INTENT_ID as its idempotency key.
printf '{"status": "%s", "receipt": "%s"}\n' "$1" "$SEMEL_INTENT_ID"
