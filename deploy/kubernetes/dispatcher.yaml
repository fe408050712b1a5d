apiVersion: apps/v1
kind: Deployment
metadata:
  name: roundsman-dispatcher
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: dispatcher}
  template:
    metadata:
      labels: {app.kubernetes.io/component: dispatcher}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8484"}
    spec:
      containers:
        - name: roundsman
          args: [dispatcher, --host, 0.0.0.0, --port, "8484"]
          ports: [{name: http, containerPort: 8484}]
          envFrom:
            - configMapRef: {name: roundsman}
            - secretRef: {name: roundsman}
            - secretRef: {name: roundsman-dispatcher, optional: true}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: roundsman
spec:
  selector: {app.kubernetes.io/component: dispatcher}
  ports: [{name: http, port: 8484, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: roundsman-dispatcher
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: dispatcher}
