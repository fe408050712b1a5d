# What the pods of both Deployments have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: roundsman
          image: roundsman
          env:  # named, so that no pod starts without them
            - name: ROUNDSMAN_REDIS_URL
              valueFrom: {secretKeyRef: {name: roundsman, key: ROUNDSMAN_REDIS_URL}}
            - name: ROUNDSMAN_SECRET_KEY
              valueFrom: {secretKeyRef: {name: roundsman, key: ROUNDSMAN_SECRET_KEY}}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # The probe also fails while Redis or the broker is down, which no restart mends, and
          # a worker may then hold results that it has yet to store. So it gets 15 minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 30
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/roundsman}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
