# Run ./make-env once, then `docker compose up --build`. Every port is on loopback only.
name: antimode

x-antimode: &antimode
  build: ../..
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  antimode:
    <<: *antimode
    environment:
      ANTIMODE_TOKEN: ${ANTIMODE_TOKEN:?run ./make-env}
      ANTIMODE_INGEST_TOKEN: ${ANTIMODE_INGEST_TOKEN:?run ./make-env}
      ANTIMODE_METRICS_TOKEN: ${ANTIMODE_METRICS_TOKEN:?run ./make-env}
      ANTIMODE_KAFKA: kafka:9092
      ANTIMODE_REDIS: redis://:${REDIS_PASSWORD:?run ./make-env}@redis:6379/0
      ANTIMODE_PUBLIC_URL: http://localhost:8347
    volumes:
      - ${ANTIMODE_CONFIG:-../../service/antimode/demo/antimode.yaml}:/etc/antimode/antimode.yaml:ro
    ports: ["127.0.0.1:8347:8347"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8347/readyz')"]
      interval: 5s
      start_period: 60s
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  traffic:
    <<: *antimode
    command: [demo, --url, "http://antimode:8347", --repeat]
    environment:
      ANTIMODE_TOKEN: ${ANTIMODE_TOKEN:?run ./make-env}
    depends_on:
      antimode: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      start_period: 60s

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction,
              --requirepass, "${REDIS_PASSWORD:?run ./make-env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run ./make-env}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    secrets: [metrics_token]
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-env}
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ../../dashboards/provisioning:/etc/grafana/provisioning:ro
      - ../../dashboards:/etc/antimode/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

secrets:
  metrics_token: {environment: ANTIMODE_METRICS_TOKEN}

volumes: {kafka: {}, redis: {}, prometheus: {}, alertmanager: {}, grafana: {}}
