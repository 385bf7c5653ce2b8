# A pool of workers, and a job that trains on it. docs/guides/kubernetes.md says how to use them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - workers.yaml
  - driver.yaml
labels:
  - pairs:
      app.kubernetes.io/name: muster
    includeSelectors: true
images:
  - name: muster
    newTag: 0.1.0
