"""Route each item by its best label, or to a person when the model is unsure.

python examples/read_predictions.py TOPIC.predictions [BOOTSTRAP_SERVERS]
"""

import json
import sys

from kafka import KafkaConsumer

SURE = 0.5
IDLE_MS = 5000


def main(topic: str, servers: str = "localhost:9092") -> None:
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=servers,
        auto_offset_reset="earliest",
        # Without this, the predictions of a transaction that a crash aborted show up too.
        isolation_level="read_committed",
        consumer_timeout_ms=IDLE_MS,
    )
    for record in consumer:
        prediction = json.loads(record.value)
        sure = [x["label"] for x in prediction["predictions"] if x["score"] >= SURE]
        print(f"{prediction['id']!r} -> {repr(sure[0]) if sure else 'a person'}")
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
