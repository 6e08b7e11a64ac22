//! Object stores, Delta, PostgreSQL and Kafka as sinks.
