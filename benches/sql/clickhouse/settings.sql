-- Writing the lists is most of the job. These settings make it cheaper, at some cost in file size.
SET output_format_parquet_compression_method = 'zstd',
    output_format_compression_level = 1,
    output_format_parquet_max_dictionary_size = 0,
    output_format_parquet_batch_size = 16384,
    output_format_parquet_row_group_size = 131072,
    output_format_parquet_write_bloom_filter = 0,
    output_format_parquet_write_page_index = 0,
    output_format_parquet_write_checksums = 0,
    date_time_input_format = 'best_effort';
