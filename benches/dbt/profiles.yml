active_users:
  target: duckdb
  outputs:
    duckdb:
      type: duckdb
      path: "{{ env_var('DATABASE_PATH') }}"
      # dbt's own threads; DuckDB uses every core within a statement.
      threads: 1
      settings:
        TimeZone: UTC
        preserve_insertion_order: false
        autoinstall_known_extensions: false
