# A trial stack: docker compose -f deploy/compose.yaml up --build
# Grafana is on localhost:3000, Prometheus on :9090, the status page on :9464 and Kafka on :9092.
name: streamxml

x-streamxml: &streamxml
  build:
    context: ..
    dockerfile: deploy/docker/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  environment:
    STREAMXML_BOOTSTRAP_SERVERS: kafka:19092
    STREAMXML_TOPIC: products
    # Set this in your shell to open /v1/ and what the status page shows of labels.
    STREAMXML_TOKEN:

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  # Sends a generated catalogue, and creates the topic.
  producer:
    <<: *streamxml
    command: [produce, --generated, --rate=200, --partitions=4]
    depends_on:
      kafka:
        condition: service_healthy

  streamxml:
    <<: *streamxml
    command:
      - run
      - --state=/state
      - --snapshot-interval=1m
      - --challenger=popularity
      - --fence-file=/state/fenced
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["state:/state"]
    depends_on: [producer]
    # It exits with a message if it starts before the topic exists.
    restart: on-failure
    stop_grace_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamxml.json

volumes:
  kafka:
  state:
