# Needs a Redis, the Secret `roundsman` and KEDA: see docs/how-to/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [dispatcher.yaml, worker.yaml, autoscaling.yaml]

labels:
  - pairs: {app.kubernetes.io/name: roundsman}
    includeSelectors: true

patches:
  - path: pod.yaml
    target: {kind: Deployment}

images:
  - {name: roundsman, newName: roundsman, newTag: 0.1.0}

configMapGenerator:
  - name: roundsman
    literals:
      - APP=roundsman_kit.northstar.agent
      - ROUNDSMAN_DRAIN_S=60
      # Until this is set, finished runs stay in Redis.
      # - ROUNDSMAN_ARCHIVE_URL=s3://BUCKET/runs
