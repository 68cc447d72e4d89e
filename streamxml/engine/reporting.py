"""Gather the engine's report from its parts."""

import math
from collections.abc import Iterable

from streamxml.decisions.depths import by_depth
from streamxml.engine.counts import Counts
from streamxml.engine.joiner import Joiner
from streamxml.engine.report import ModelReport, Report, TenantReport
from streamxml.engine.runner import Runner
from streamxml.engine.tenants import Tenant, Tenants
from streamxml.events.namespaces import number_of
from streamxml.items.entry import JOINED, ORPHAN, STAGES, UNCONFIRMED, WAITING


def report_of(
    runner: Runner, joiner: Joiner, counts: Counts, tenants: Tenants, now: float
) -> Report:
    settings, scoreboard, items = runner.settings, runner.scoreboard, joiner.items
    models = [_model_report(runner, name, now) for name in runner.models]
    policy = runner.policies[models[0].name].of(0)
    threshold = policy.rule.threshold
    has_estimate = settings.precision or settings.audit
    per_tenant = {"tenants": len(tenants) * runner.bytes_per_tenant} if tenants.field else {}
    has_depths = settings.hierarchy and threshold
    propensity = settings.metrics.propensity_a, settings.metrics.propensity_b
    return Report(
        models=models,
        learned=runner.learned,
        events=dict(counts.events),
        empty_labels=counts.empty_labels,
        abstained=counts.abstained,
        threshold=None if math.isinf(threshold) else threshold,
        abstaining=None if settings.policies_by_tenant else policy.why_abstaining(),
        target_precision=settings.precision,
        estimated_precision=policy.estimated_precision() if has_estimate else None,
        reviews=dict(runner.reviews.reviewer.sent),
        depths=by_depth(policy.evidence, *policy.rule, settings.top_k) if has_depths else [],
        joins=dict(joiner.joins),
        held=items.count(*STAGES),
        held_by_state={
            "waiting": items.count(WAITING, UNCONFIRMED),
            "joined": items.count(JOINED),
            "orphan": items.count(ORPHAN),
        },
        held_disk_bytes=items.disk.nbytes,
        held_disk_budget=settings.hold_disk,
        delay_counts=list(joiner.teacher.delay_counts),
        delay_seconds=joiner.teacher.delay_seconds,
        last_label_time=runner.last_label_time,
        drifts=scoreboard.drift.drifts,
        propensity=(*propensity, scoreboard.propensities.events),
        retired=len(runner.taxonomy.retired),
        tenants=len(tenants),
        most_tenants=tenants.limit,
        memory={
            "models": sum(sum(model.memory.values()) for model in models),
            "held items": items.memory,
            "metrics": scoreboard.nbytes,
            **per_tenant,
        },
        memory_budget=settings.memory,
    )


def tenant_reports(runner: Runner, tenants: Tenants, names: Iterable[Tenant]) -> list[TenantReport]:
    name, model = next(iter(runner.models.items()))
    settings, scores, label_counts = runner.settings, runner.tenant_scores, model.labels_by_tenant()
    reports = []
    for tenant in names:
        number = number_of(tenants.namespace(tenant))
        policy, total = runner.policies[name].of(number), scores.total(number)
        threshold = policy.rule.threshold
        report = TenantReport(
            tenant=str(tenant),
            learned=model.learned_of(number),
            labels=int(label_counts[number]),
            scored=total.events,
            quality=scores.recent(number).figures,
            total_quality=total.figures,
            threshold=None if math.isinf(threshold) else threshold,
            abstaining=policy.why_abstaining(),
            estimated_precision=policy.estimated_precision()
            if settings.policies_by_tenant
            else None,
        )
        reports.append(report)
    return reports


def _model_report(runner: Runner, name: str, now: float) -> ModelReport:
    model, scoreboard = runner.models[name], runner.scoreboard
    return ModelReport(
        name=name,
        window=scoreboard.recent(name, now),
        total=scoreboard.total(name),
        added=scoreboard.added(name),
        retracted=scoreboard.retracted(name),
        labels=len(model.labels) - sum(name in model.labels for name in runner.share.guests()),
        memory=model.memory(),
        evictions=model.evictions(),
    )
