# A read-only tool. Its arguments come as JSON on standard input, and what it prints is the result.
case "$(cat)" in
  *checkout* | *payments-api*) team=payments ;;
  *orders-db* | *kafka*) team=data ;;
  *search*) team=discovery ;;
  *) team=platform ;;
esac
printf '{"team": "%s", "runbook": "runbooks/%s.md"}\n' "$team" "$team"
