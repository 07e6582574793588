"""Every `reason` that a run can give, so that an expectation cannot wait for one that never comes."""

_OF_KUBELET = """
    DeadlineExceeded Evicted NodeAffinity NodePorts OOMKilled Preempting TaintToleration
    NodeShutdown Terminated UnexpectedAdmissionError
"""
_OF_FAILED_JOB = "BackoffLimitExceeded FailedIndexes MaxFailedIndexesExceeded PodFailurePolicy"
_OUT_OF_ROOM = "OutOfcpu OutOfmemory OutOfpods OutOfephemeral-storage OutOfhugepages-2Mi OutOfhugepages-1Gi"
_OF_BOTH = f"{_OF_KUBELET} {_OUT_OF_ROOM} {_OF_FAILED_JOB} Preempted Suspended TaintManagerEviction"

OUT_OF = "OutOf"
"""The kubelet follows it with the resource that a pod did not fit, which may be an extended one."""

REASONS = {
    "pods": f"""{_OF_BOTH}
        Deleted Error EvictionByEvictionAPI GangInterrupted JobCompleted NodeNotSelected PodGC ScaledDown
        SchedulingGated Updated
    """.split(),
    "events": f"""{_OF_BOTH}
        Admitted BackOff ClusterUnhealthy Completed DeleteUnregistered ErrImageNeverPull EvictionThresholdMet
        Failed FailedCreate FailedDaemonPod FailedGetContainerResourceMetric FailedGetResourceMetric
        FailedGetScale FailedScheduling FailedToScaleUpGroup AmbiguousSelector JobAlreadyActive
        MaxNodesTotalReached NoScaleDown NoScaleUp NodeHasInsufficientMemory NodeHasSufficientMemory
        NodeNotReady NotTriggerScaleUp ProgressDeadlineExceeded RecreatingFailedPod RecreatingTerminatedPod
        Resumed ScaleDown ScaleDownEmpty ScaleDownFailed ScaleUpTimedOut ScaledUpGroup ScalingReplicaSet
        Killing NodeHasDiskPressure NodeHasNoDiskPressure Unhealthy
        ResizeCompleted ResizeDeferred ResizeError ResizeInfeasible Shutdown
        Scheduled Stopped SuccessfulCreate SuccessfulDelete SuccessfulRescale TriggeredScaleUp
        KEDAJobsCreated KEDAScaleTargetActivated KEDAScaleTargetDeactivated KEDAScalerFailed
        RolloutAborted RolloutCompleted RolloutPaused RolloutStepCompleted
        FailedAttachVolume FailedGetExternalMetric FailedGetObjectMetric FailedGetPodsMetric
        DisruptionLaunching DisruptionTerminating FailedDraining InsufficientCapacityError Launched
    """.split(),
}
