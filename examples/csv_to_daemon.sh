#!/bin/sh
# From a CSV export to a daemon on Kafka. It needs a broker, such as deploy/local-kafka's.
#
#     examples/csv_to_daemon.sh TOPIC STATE_DIR [BOOTSTRAP_SERVERS]
set -eu
tickets=$(dirname "$0")/tickets.csv
topic=${1:?name a topic}
state=${2:?name a state directory}
export STREAMXML_BOOTSTRAP_SERVERS="${3:-localhost:9092}" STREAMXML_METRICS_ADDR=off

# 1. See how well the labels can be learned. The columns are recognised by their names.
streamxml evaluate "$tickets"

# 2. Learn from the history, and keep the model.
streamxml run --input "$tickets" --output /dev/null --state "$state"

# 3. Retire a label, and send a new ticket.
streamxml labels retire urgent --topic "$topic"
echo '{"id": "new", "text": "urgent: the printer is jammed again"}' |
    streamxml produce - --topic "$topic"

# 4. Point the same state at the topic. Without --exit-at-end, this is the daemon.
streamxml run --topic "$topic" --state "$state" --exit-at-end

# 5. See what the model has become.
streamxml inspect --state "$state"
