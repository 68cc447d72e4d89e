"""Score a streamxml model inside a River pipeline, test-then-train.

python examples/river_pipeline.py
"""

from pathlib import Path

from river import evaluate, feature_extraction, stream

from streamxml.api.river import PrecisionAtK, PSPrecisionAtK, TopKClassifier

TICKETS = Path(__file__).with_name("tickets.csv")


def main() -> None:
    tickets = [
        (x, dict.fromkeys(tags.split("|"), True))
        for x, tags in stream.iter_csv(TICKETS, target="tags")
    ]
    for metric in (PrecisionAtK(1), PSPrecisionAtK(3)):
        model = feature_extraction.BagOfWords(on="title") | TopKClassifier("ensemble")
        print(evaluate.progressive_val_score(tickets, model, metric))


if __name__ == "__main__":
    main()
