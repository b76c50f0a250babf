"""The plan as a user reads it before agreeing to it: what will run, where source goes, what it can cost."""

from collections import Counter
from itertools import product
from pathlib import Path
from statistics import mean

from benchlib.frames.spending import trial_cost
from benchlib.pages.aligned import aligned
from benchlib.runners.protocol import runner_named
from benchlib.runners.replay import why_unasked
from benchlib.running.plan import Plan, agents_at_once, task_count
from benchlib.study.languages import known_languages, scarcity
from benchlib.study.records import COUNTED_STATUSES
from benchlib.study.run_folder import MANIFEST, Run
from benchlib.study.runner_table import RUNNERS
from benchlib.study.schema import Arm, Target
from benchlib.system.errors import BenchlibError


def preview(
    plan: Plan, out: Path | None = None, on_cluster: bool = False, max_cost: float | None = None
) -> str:
    study = plan.study
    rounds = plan.manifest.rounds
    rounds_text = f"{rounds} to {plan.most_rounds}" if plan.most_rounds > rounds else str(rounds)
    doing = (
        "indexing only" if plan.index_only else f"runner {', '.join(study.runners)}, rounds: {rounds_text}"
    )
    lines = [f"Study {study.name}: {doing}", "", "Arms"]
    lines += aligned([(name, _arm(plan, name, arm)) for name, arm in study.arms.items()], texts=None)
    lines += ["", _targets_heading(plan)]
    lines += aligned([_target(plan, name, target) for name, target in study.targets.items()], texts=None)
    lines.append("")
    if not plan.index_only:
        retries = ", each retried once if its answers are weak" if study.traits.retries_weak_answers else ""
        trials = _trials_asked(plan)
        pace = "on the cluster" if on_cluster else f"{agents_at_once(study)} at a time"
        lines.append(f"Trials: {trials:,} at most{retries}; {pace}")
    if plan.uses_model and study.until_decided:
        lines.append("It stops as soon as the result is decided, or the budget is spent")
    lines += _scarce_languages(plan) + _destinations(plan, on_cluster)
    return "\n".join(lines + _cost(plan, out, max_cost))


def _trials_asked(plan: Plan) -> int:
    run = Run(plan.source.folder, plan.manifest)
    return plan.most_rounds * sum(
        task_count(plan.study, target)
        for target, arm in product(plan.study.targets, plan.study.arms)
        if not why_unasked(run, arm, target)
    )


def _arm(plan: Plan, name: str, arm: Arm) -> str:
    parts = [arm.runner] if len(plan.study.runners) > 1 else []
    if preset := plan.manifest.presets.get(name):
        checkout = arm.checkout and f"from {arm.checkout} ({arm.ref or 'as it is'})"
        origin = arm.version or checkout or preset.serve.url or " ".join(arm.command or preset.program or [])
        parts.append(f"{preset.name} {origin}".strip())
    if plan.uses_model:
        parts += [", ".join(arm.tools or []) or "no built-in tools", arm.model, f"{arm.max_turns} turns"]
    return "; ".join(parts or ["no server"]) + (" (baseline)" if name == plan.study.baseline_of(name) else "")


def _targets_heading(plan: Plan) -> str:
    targets = plan.study.targets.values()
    groups = Counter(target.group for target in targets if target.group)
    if not groups:
        return "Targets"
    sizes = ", ".join(f"{group}: {size}" for group, size in sorted(groups.items()))
    trees = len({(target.source, target.ref) for target in targets})
    return f"Targets: {len(targets)} languages in {trees} trees; groups {sizes}"


def _target(plan: Plan, name: str, target: Target) -> list[str]:
    source = " ".join(filter(None, (target.source, target.ref, target.subfolder)))
    asked = target.question_count
    together = " together" if asked > task_count(plan.study, name) else ""
    questions = f"{asked} question{'s' * (asked != 1)}{together}"
    return [name, target.group or "", source, questions + (", control" if target.control else "")]


def _scarce_languages(plan: Plan) -> list[str]:
    known = known_languages(plan.source.folder)
    scarce = [
        f"{target.language} ({amount})"
        for name, target in plan.study.targets.items()
        if target.language and (amount := scarcity(name, target.source, known))
    ]
    warning = (
        f"Warning: these languages' repositories hold little or none of them: {', '.join(scarce)}. "
        "Their trials would say little. Set replace_scarce = true in the study to use better repositories."
    )
    return [warning] if scarce else []


def _destinations(plan: Plan, on_cluster: bool) -> list[str]:
    if not plan.uses_model:
        return []
    hosts = {
        f"{host} (unless a worker's environment names another)" if on_cluster and not arm.base_url else host
        for arm in plan.study.arms.values()
        for host in [runner_named(arm.runner).destination(arm)]
    }
    caveats = filter(None, (RUNNERS[name].caveat for name in plan.study.runners))
    return [f"Source that the agents read is sent to: {', '.join(sorted(hosts))}", *caveats]


def _cost(plan: Plan, out: Path | None, max_cost: float | None) -> list[str]:
    most = plan.most_cost()
    if most is None:
        return [f"Most it can cost: unknown, because {', '.join(plan.unpriced_models())} has no price"]
    if most == 0:
        return [f"Most it can cost: $0.00 ({'the model is free' if plan.uses_model else 'no model is used'})"]
    earlier = _earlier_costs(plan, out)
    pair_usd = sum(map(mean, earlier.values())) if all(earlier.values()) else None
    basis = f"from {sum(map(len, earlier.values()))} earlier trials"
    overshoot = "each can pass its cap by one request"
    if max_cost is None or max_cost >= most:
        within = "" if max_cost is None else f", within your budget of ${max_cost:,.2f}"
        estimate = [f"Estimate: ${plan.trials_per_arm * pair_usd:,.2f}, {basis}"] if pair_usd else []
        return [
            f"Most it can cost: ${most:,.2f}, the sum of the trials' caps ({overshoot}){within}",
            *estimate,
        ]
    if pair_usd:
        bought = (
            f"about {min(plan.trials_per_arm, int(max_cost / pair_usd)):,} at ${pair_usd:,.2f} each, {basis}"
        )
    else:
        at_caps = int(max_cost / (most / plan.trials_per_arm))
        caps = " or ".join(dict.fromkeys(f"${arm.max_cost_usd:,.2f}" for arm in plan.study.arms.values()))
        bought = (
            f"{at_caps:,} if every trial reaches its cap of {caps}\n"
            "Trials usually cost less than their cap, and so buy more pairs; the first few will show how many"
        )
    return [
        f"Most it can cost: ${max_cost:,.2f}, your budget (each agent at work can pass it by one request)",
        f"Pairs that it buys (one task, played by every arm), of {plan.trials_per_arm:,}: {bought}",
    ]


def _earlier_costs(plan: Plan, out: Path | None) -> dict[str, list[float]]:
    """Each arm's trial costs in earlier runs of this study that had the same runner and model."""
    costs: dict[str, list[float]] = {arm: [] for arm in plan.study.arms}
    for manifest in (out.parent if out else Path("runs")).glob(f"*/{MANIFEST}"):
        try:
            run = Run.open(manifest.parent)
            records = run.trials() if run.study.name == plan.study.name else []
        except BenchlibError:
            continue
        for record in records:
            arm = plan.study.arms.get(record.arm)
            is_alike = arm and (record.runner, record.model) == (arm.runner, arm.model)
            if is_alike and record.status in COUNTED_STATUSES:
                costs[record.arm] += filter(None, [trial_cost(run, record)])
    return costs
