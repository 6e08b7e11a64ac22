# The tables of config/active_users.toml as a dbt user builds them: microbatches of one day, on DuckDB.
#
#   export EVENTS_PATH=/data/events.jsonl DATABASE_PATH=/data/tables.duckdb FIRST_DAY=2024-01-01
#   export DBT_TARGET_PATH=/data/target DBT_LOG_PATH=/data/logs
#   dbt run --project-dir benches/dbt --profiles-dir benches/dbt \
#     --event-time-start "$FIRST_DAY" --event-time-end 2024-03-01
#
# `scripts/setup dbt` installs dbt, and scripts/env.sh names it in DAYROLL_DBT. Give absolute paths: dbt would put
# relative ones into this folder. EVENTS_PATH is JSON Lines, and may be a glob. The end is the day after the last one
# to build. The tables are in the database's schema `main`.
name: active_users
profile: active_users

flags:
  send_anonymous_usage_stats: false

vars:
  length: 30
  windows: [7, 30]
  kinds: [like, comment, share]

models:
  active_users:
    +event_time: snapshot_date
    +begin: "{{ env_var('FIRST_DAY') }}"
    +batch_size: day
    # A day's snapshot is made from the day before's.
    +concurrent_batches: false
