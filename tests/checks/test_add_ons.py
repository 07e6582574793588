"""`ksim check` on Rollouts and on what KEDA scales."""

import ksim
from tests.build import node, pool, scenario
from tests.checks.test_check import SIX_NODES, check, effects
from tests.controllers.test_keda import scaled_object, worker
from tests.controllers.test_rollouts import PAUSED, STEPS, by_reference, dump, rollout


def test_a_pause_is_not_taken_for_a_stuck_rollout():
    found = effects(check([*dump({"old": 2, "new": 2}, 3, **PAUSED), node("b", cpu=16)]))

    assert [trial for _, trial in found if trial in ("now", "rollout")] == []


def test_blue_green_needs_room_for_twice_the_pods_and_a_canary_does_not():
    tight = scenario(nodePools=[pool(count=2, cpu="300m")])

    assert effects(check(rollout({"blueGreen": {}}), tight))["Rollout/web", "rollout"] == "stuck"
    assert (
        effects(check(rollout({"canary": {"steps": STEPS}}), tight)).get(("Rollout/web", "rollout"))
        != "stuck"
    )


def test_the_fix_goes_to_the_scaled_object_and_the_peak_to_its_maximum(tmp_path):
    answer = check(worker(1), scaled_object(minReplicaCount=1, maxReplicaCount=500), SIX_NODES, out=tmp_path)

    by_trial = {finding.trial: finding for finding in answer.findings}
    assert "minReplicaCount: 2" in by_trial["node"].fix
    assert by_trial["node"].proved
    assert by_trial["peak"].effect == "stuck"


def test_the_fix_for_a_workload_ref_is_proved(tmp_path):
    made, holder = by_reference()
    made["spec"]["replicas"] = 1

    answer = check(made, holder, SIX_NODES, out=tmp_path)

    assert [finding.proved for finding in answer.findings if finding.trial == "node"] == [True]


def test_cached_metrics_are_said_not_to_be_modelled():
    cached = scaled_object()
    cached["spec"]["triggers"] = [cached["spec"]["triggers"][0] | {"useCachedMetrics": True}]

    assert any("`useCachedMetrics` is not modelled" in text for text in ksim.load(worker(1), cached).warnings)
