# The live path in containers: generated events, Apache Kafka, dayroll, PostgreSQL.
#
#   docker compose up --build --detach
#   docker compose exec dayroll dayroll status
#   curl 127.0.0.1:9464/metrics
#   docker compose exec postgres psql -U dayroll -c 'table active_users_cumulated limit 5'
#   docker compose down --volumes
name: dayroll

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      # Containers and the host reach the broker by different names, so each has a listener.
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The generated history is older than the default retention.
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: dayroll
      POSTGRES_PASSWORD: example-only
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # By TCP, since the server that sets the database up already answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dayroll]
      interval: 2s
      retries: 60

  # Fills the topic once, so that there are finished days to publish. A second time would double them.
  history:
    build: .
    entrypoint: [sh, -ec]
    command:
      - |
        test -e history-sent && exit
        dayroll generate --events 1000000 --users 20000 --days 35 --brokers kafka:19092 --topic events --partitions 6
        touch history-sent
    volumes:
      - history:/data
    depends_on:
      kafka:
        condition: service_healthy

  generator:
    build: .
    command: generate --live --rate 20 --users 20000 --brokers kafka:19092 --topic events
    init: true
    depends_on:
      history:
        condition: service_completed_successfully

  dayroll:
    build: .
    command: run --set http.listen=0.0.0.0:9464
    environment:
      KAFKA_BROKERS: kafka:19092
      POSTGRES_URL: postgresql://dayroll:example-only@postgres/dayroll
    ports:
      - 127.0.0.1:9464:9464
    volumes:
      # Paths are relative to the configuration, so the state lands in the volume.
      - dayroll:/data
      - ./deploy/compose.toml:/data/dayroll.toml:ro
    restart: unless-stopped
    # Time for the checkpoint that SIGTERM starts.
    stop_grace_period: 1m
    depends_on:
      history:
        condition: service_completed_successfully
      postgres:
        condition: service_healthy

volumes:
  dayroll:
  history:
  kafka:
  postgres:
