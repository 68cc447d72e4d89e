"""A member of a consumer group that only holds partitions, on kafka-python."""

from typing import Any

from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.structs import MemberState

from streamxml.transport.kafka import kafka_python_patches as patches
from streamxml.transport.kafka.client import Assignment

ASSIGNORS = (StickyPartitionAssignor, RangePartitionAssignor)
"""Both are eager. The first moves the fewest tasks, and the other client has only the second."""


class Member:
    def __init__(self, consumer: Any, topic: str) -> None:
        self.consumer = consumer
        self._assignment: Assignment | None = None
        consumer.subscribe([topic])

    def poll(self, timeout: float) -> Assignment | None:
        # The library forgets a join that ends between two polls, so the first already waits.
        self.consumer.poll(timeout * 1000 if patches.will_rejoin(self.consumer) else 0)
        membership = self.consumer.group_metadata()
        # Brokers do not fence a commit that names no generation, as after an expulsion.
        if membership.state != MemberState.STABLE or membership.generation_id <= 0:
            return None
        if patches.will_rejoin(self.consumer):
            return None
        if self._assignment is None or self._assignment.membership != membership:
            partitions = self.consumer.assignment()
            for partition in partitions:
                self.consumer.pause(partition)
                self.consumer.seek(partition, 0)  # Or each poll would ask where to begin.
            self._assignment = Assignment(sorted(x.partition for x in partitions), membership)
        return self._assignment
