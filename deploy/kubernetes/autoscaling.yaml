apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: roundsman-worker
spec:
  scaleTargetRef: {name: roundsman-worker}
  minReplicaCount: 2
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Busy slots count too, or a fleet that just keeps up would be scaled down.
        query: max(roundsman_runs_ready{queue="default"}) + max(roundsman_slots_busy{queue="default"})
        threshold: "200"  # for each worker, of its 256 slots
        ignoreNullValues: "false"  # with no metrics, leave the workers as they are
