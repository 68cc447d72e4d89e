"""Send tickets without their labels, and each one's labels some tickets later.

python examples/send_late_feedback.py TOPIC [BOOTSTRAP_SERVERS]
"""

import csv
import json
import sys
from collections import deque
from pathlib import Path

from kafka import KafkaProducer

TICKETS = Path(__file__).with_name("tickets.csv")
DELAY = 10


def main(topic: str, servers: str = "localhost:9092") -> None:
    producer = KafkaProducer(bootstrap_servers=servers)
    sends, waiting = [], deque()

    def send(event: dict) -> None:
        # The id is the key, so that an item and its feedback share a partition.
        sends.append(producer.send(topic, json.dumps(event).encode(), event["id"].encode()))

    with TICKETS.open(newline="", encoding="utf-8") as file:
        for ticket in csv.DictReader(file):
            send({"id": ticket["id"], "text": ticket["title"]})
            waiting.append({"id": ticket["id"], "labels": ticket["tags"].split("|")})
            if len(waiting) > DELAY:
                send(waiting.popleft())
    for feedback in waiting:
        send(feedback)

    producer.flush()
    for sent in sends:
        sent.get()  # flush() does not raise for a send that failed.
    producer.close()
    print(f"sent {len(sends) // 2} tickets and their feedback to {topic}")


if __name__ == "__main__":
    main(*sys.argv[1:])
