# Set the image, the brokers, the topic and the snapshot URL below, then: kubectl apply -k . -n STREAM
# Each stream needs a namespace of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - learner.yaml
  - replicas.yaml
  # With the Prometheus Operator. Without it, see ../prometheus/kubernetes.yaml.
  # - pod-monitor.yaml

labels:
  - pairs:
      app.kubernetes.io/name: streamxml
    includeSelectors: true

images:
  - name: streamxml
    newName: streamxml
    newTag: "0.2.0"

# Passwords, the HTTP token and the object store's keys go in a Secret named streamxml, as
# variables such as STREAMXML_SASL_PASSWORD, STREAMXML_TOKEN and AWS_SECRET_ACCESS_KEY.
configMapGenerator:
  - name: streamxml
    literals:
      - STREAMXML_BOOTSTRAP_SERVERS=kafka:9092
      - STREAMXML_TOPIC=events
      - STREAMXML_PUBLISH_SNAPSHOTS=s3://your-bucket/streamxml/events
      - STREAMXML_MEMORY=1GiB
      - STREAMXML_LOG_FORMAT=json
