apiVersion: apps/v1
kind: Deployment
metadata:
  name: roundsman-worker
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      terminationGracePeriodSeconds: 75  # longer than ROUNDSMAN_DRAIN_S
      containers:
        - name: roundsman
          args: [worker, $(APP), --concurrency, "256", --health-host, 0.0.0.0, --health-port, "8485"]
          ports: [{name: http, containerPort: 8485}]
          envFrom:
            - configMapRef: {name: roundsman}
            - secretRef: {name: roundsman}
            - secretRef: {name: roundsman-worker, optional: true}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: roundsman-worker
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
