#!/usr/bin/env bash
# Runs the five standard cases for the named peers (default: all), one JSON line each.
set -uo pipefail
cd "$(dirname "$0")"

# Events for: decide at 1 in flight, act at 1, decide at 256, act at 256, wait.
declare -A EVENTS=(
    [semel]="10000 6000 200000 100000 60000"
    [semel-embedded]="10000 6000 300000 150000 60000"
    [restate]="3000 2000 30000 20000 30000"
    [langgraph]="3000 1500 4000 2000 4000"
    [langgraph-memory]="10000 6000 10000 6000 10000"
    [dbos]="500 400 1500 1000 2000"
    [dbos-direct]="1500 1000 2000 1200 2000"
    [temporal]="600 250 2000 1000 2000"
)
CASES=("decide 50 1" "act 50 1" "decide 1000 256" "act 1000 256" "wait 2000 2000")

# The fastest three take turns, three times, so that a slow spell of the machine falls on them all.
fastest=(semel semel-embedded restate)
[ $# -gt 0 ] || set -- "${fastest[@]}" "${fastest[@]}" "${fastest[@]}" langgraph langgraph-memory dbos dbos-direct temporal
status=0
for peer; do
    read -ra events <<<"${EVENTS[$peer]?unknown peer}"
    for i in "${!CASES[@]}"; do
        read -r workload keys inflight <<<"${CASES[i]}"
        ./run.py --peer "$peer" --workload "$workload" --events "${events[i]}" \
            --keys "$keys" --inflight "$inflight" || status=1
    done
done
exit $status
