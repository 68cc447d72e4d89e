"""Put a learner's loop together."""

from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import EngineSettings
from streamxml.service.keeper import Keeper
from streamxml.service.loop import Loop
from streamxml.service.resuming import BlankKeeper, StateKeeper
from streamxml.service.service import Service
from streamxml.service.settings import LearnerSettings
from streamxml.service.sharding import ShardedKeeper
from streamxml.transport.base import Transport
from streamxml.transport.kafka.sharded import ShardedTransport


def learning_loop(
    transport: Transport,
    engine_settings: EngineSettings,
    mapping: FieldMapping | None = None,
    settings: LearnerSettings | None = None,
    service: Service | None = None,
) -> Loop:
    settings, service = settings or LearnerSettings(), service or Service()
    mapping = mapping or FieldMapping()
    keeper: Keeper
    if isinstance(transport, ShardedTransport):
        keeper = ShardedKeeper(service, transport, engine_settings, mapping, settings)
    else:
        kind = StateKeeper if settings.state else BlankKeeper
        keeper = kind(service, transport, engine_settings, mapping, settings)
    return Loop(service, transport, keeper, settings.max_refused)
