# STREAMDET_TOKEN=some-long-secret docker compose -f deploy/compose.yaml up --build
# The live page is then on port 9464 of this machine, Prometheus on 9090 and Grafana on 3000.
# The producer always begins on the same day, so start again with `down --volumes`.
name: streamdet

services:
  kafka:
    image: apache/kafka:3.9.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic payments --partitions 3
      interval: 15s
      timeout: 15s
      retries: 20

  streamdet:
    build: &image
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      KAFKA_BROKERS: kafka:9092
      STATE_DIRECTORY: /var/lib/streamdet
      STREAMDET_LISTEN: 0.0.0.0:9464
      STREAMDET_TOKEN: ${STREAMDET_TOKEN:?choose a password for the live page and Grafana}
    volumes:
      - ./streamdet.toml:/etc/streamdet/streamdet.toml:ro
      - state:/var/lib/streamdet
    ports: ["127.0.0.1:9464:9464"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped

  producer:
    build: *image
    entrypoint: [python, /opt/streamdet/produce.py]
    command: ["kafka:9092", payments]
    depends_on:
      kafka: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${STREAMDET_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/dashboards/streamdet.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/streamdet.yaml:ro
      - ./grafana/streamdet.json:/var/lib/dashboards/streamdet.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  kafka:
  state:
