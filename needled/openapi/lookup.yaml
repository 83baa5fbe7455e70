openapi: 3.1.0
info:
  title: Needle lookups
  version: "1"
  description: A key's rows, from Parquet files as they are. Version 1 is frozen; only fields are added.
security: [{}, {bearer: []}]
paths:
  /v1/query:
    get:
      operationId: query
      summary: One key's rows
      parameters: &lookup
        - {name: key, in: query, required: true, schema: {type: string, minLength: 1}, example: ada}
        - &index {name: index, in: query, schema: {type: string}, description: Required on a lake; else the first index.}
        - {name: by, in: query, schema: {type: string}, description: A secondary key.}
        - {name: columns, in: query, schema: {type: string}, description: Names with commas between them.}
        - {name: offset, in: query, schema: &count {type: integer, minimum: 0}}
        - {name: limit, in: query, schema: *count}
        - {name: since_ms, in: query, schema: {type: integer, format: int64}, description: Inclusive Unix ms.}
        - {name: until_ms, in: query, schema: {type: integer, format: int64}, description: Inclusive Unix ms.}
        - {name: order, in: query, schema: {enum: [newest, oldest]}}
        - {name: min_listens, in: query, schema: *count, description: Drops entries with fewer rows.}
        - {name: covering_only, in: query, schema: {type: boolean}, description: Answers from the index alone.}
        - {name: covering, in: query, schema: {type: boolean, default: true}}
        - {name: verify, in: query, schema: {type: boolean, default: true}}
        - {name: format, in: query, schema: {enum: [json, arrow]}}
      responses:
        "200":
          description: A page of rows; none if the key is in no row.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Answer"}}
            application/vnd.apache.arrow.stream: {}
        "400": &error {$ref: "#/components/responses/Error"}
        "401": *error
        "403": *error
        "404": *error
        "500": *error
        "503": *error
  /v1/batch:
    post:
      operationId: batch
      summary: Many keys' rows, read together
      requestBody:
        required: true
        content:
          application/json:
            example: {keys: [ada, bob], limit: 5}
            schema:
              type: object
              required: [keys]
              properties:
                keys: {type: array, maxItems: 10000, items: {type: [string, number], minLength: 1}}
                index: {type: [string, "null"]}
                by: {type: [string, "null"]}
                columns: {type: [array, "null"], items: {type: string}}
                offset: &optional-count {type: [integer, "null"], minimum: 0}
                limit: *optional-count
                since_ms: &optional-ms {type: [integer, "null"], format: int64}
                until_ms: *optional-ms
                order: {enum: [newest, oldest, null]}
                min_listens: *optional-count
                covering_only: {type: [boolean, "null"]}
                covering: {type: [boolean, "null"]}
                verify: {type: [boolean, "null"]}
                format: {enum: [json, arrow, null]}
      responses:
        "200":
          description: An answer for each key, in order.
          content:
            application/json:
              schema:
                type: object
                required: [results]
                properties: {results: {type: array, items: {$ref: "#/components/schemas/Answer"}}}
            application/vnd.apache.arrow.stream: {}
        "400": *error
        "401": *error
        "403": *error
        "404": *error
        "500": *error
        "503": *error
  /v1/explain:
    get:
      operationId: explain
      summary: What a query would read
      parameters: *lookup
      responses:
        "200": {description: The plan., content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        "400": *error
        "401": *error
        "403": *error
        "404": *error
        "500": *error
        "503": *error
  /v1/stats:
    get:
      operationId: stats
      summary: An index's fragments
      parameters: [*index]
      responses:
        "200": {description: Its sizes., content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}}
        "400": *error
        "401": *error
        "403": *error
        "404": *error
        "500": *error
        "503": *error
  /v1/indexes:
    get:
      operationId: indexes
      summary: Every index, with its columns and freshness
      responses:
        "200":
          description: The default index is first.
          content:
            application/json:
              schema:
                type: object
                required: [indexes]
                properties: {indexes: {type: array, items: {$ref: "#/components/schemas/Index"}}}
        "401": *error
        "403": *error
        "500": *error
        "503": *error
  /health:
    get:
      operationId: health
      summary: Whether the process runs
      security: []
      responses:
        "200": &ok
          description: It does.
          content: {application/json: {schema: {type: object, required: [ok], properties: {ok: {const: true}}}}}
  /ready:
    get:
      operationId: ready
      summary: Whether every index is fresh
      security: []
      responses: {"200": *ok, "503": *error}
  /metrics:
    get:
      operationId: metrics
      summary: Counters
      security: []
      responses: {"200": &prometheus {description: Prometheus text., content: {text/plain: {schema: {type: string}}}}}
  /debug/metrics:
    get:
      operationId: debugMetrics
      summary: Gauges and latency histograms
      responses: {"200": *prometheus, "401": *error, "403": *error, "503": *error}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  responses:
    Error:
      description: Match on `error`; `message` is for people.
      content:
        application/json:
          schema:
            type: object
            required: [error, message]
            properties:
              error:
                enum: [bad_request, unauthenticated, forbidden, not_found, method_not_allowed, stale_file_identity,
                       s3_identity_mismatch, s3_checksum_mismatch, iceberg_unsupported_deletes, catalog_error, internal]
              message: {type: string}
              path: {type: string, description: The data file that has changed.}
              stored: {$ref: "#/components/schemas/FileVersion"}
              live: {oneOf: [{$ref: "#/components/schemas/FileVersion"}, {type: "null"}]}
  schemas:
    FileVersion:
      type: object
      required: [etag, size, mtime_ms]
      properties: {etag: {type: [string, "null"]}, size: *count, mtime_ms: *optional-ms}
    Answer:
      type: object
      required: [key, rows, covering, covering_values, timings, totals]
      properties:
        key: {type: string}
        rows: {type: array, items: {type: object}}
        covering: &texts {type: array, items: {type: string}}
        covering_values:
          type: array
          description: An item for each file that holds the key.
          items:
            type: object
            required: [file, value_count, listen_count, total_duration_ms, min_ts, max_ts]
            properties:
              file: {type: string}
              value_count: *count
              listen_count: *count
              total_duration_ms: {type: integer}
              min_ts: *optional-ms
              max_ts: *optional-ms
        timings:
          type: object
          required: [index_lookup_ms, metadata_resolve_ms, ranged_read_ms, decode_extract_ms, total_ms,
                     index_lookup_us, metadata_resolve_us, ranged_read_us, decode_extract_us, total_us]
          additionalProperties: *count
        totals:
          type: object
          required: [rows, value_count, bytes_ranged, pages_touched, files_touched, skipped_by_predicate, offset,
                     limit, index_version]
          properties:
            rows: *count
            value_count: *count
            bytes_ranged: *count
            pages_touched: *count
            files_touched: *count
            skipped_by_predicate: *count
            offset: *count
            limit: *optional-count
            index_version: {type: string, description: Pages neither overlap nor skip while it stays the same.}
    Plan:
      type: object
      required: [key, bucket, num_entries, num_entries_after_predicates, files, covering, page_descriptions, reads,
                 estimated_bytes, estimated_range_gets, covering_only, columns, since_ms, until_ms, skipped_by_predicate]
      properties:
        key: {type: string}
        bucket: *count
        num_entries: *count
        num_entries_after_predicates: *count
        files: *texts
        covering: *texts
        page_descriptions: *texts
        reads:
          type: array
          items:
            type: object
            required: [file, file_size, column, part, offset, length]
            properties:
              file: {type: string}
              file_size: *count
              column: {type: string}
              part: {enum: [levels, values, dictionary, page]}
              offset: *count
              length: *count
        estimated_bytes: *count
        estimated_range_gets: *count
        covering_only: {type: boolean}
        columns: {type: [array, "null"], items: {type: string}}
        since_ms: *optional-ms
        until_ms: *optional-ms
        skipped_by_predicate: *count
    Stats:
      type: object
      required: [index, index_bytes, lazy_buckets, num_files, num_fragments, fragments]
      properties:
        index: {type: string}
        index_bytes: *count
        lazy_buckets: {type: boolean}
        num_files: *count
        num_fragments: *count
        fragment_id: {type: string}
        num_buckets: *count
        num_keys: *count
        num_entries: *count
        fragments:
          type: array
          items:
            type: object
            required: [fragment_id, num_buckets, num_files, bytes, created_at, key_columns, value_columns]
            properties:
              fragment_id: {type: string}
              num_buckets: *count
              num_files: *count
              bytes: *count
              created_at: {type: string, format: date-time}
              key_columns: *texts
              value_columns: *texts
    Index:
      type: object
      required: [name, index, key_columns, secondary_columns, time_column, schema, snapshot, index_version, num_files,
                 updated_at]
      properties:
        name: {type: string}
        index: {type: string}
        key_columns: *texts
        secondary_columns: *texts
        time_column: {type: [string, "null"]}
        schema:
          type: array
          items: {type: object, required: [name, type], properties: {name: {type: string}, type: {type: string}}}
        snapshot: {type: [string, "null"]}
        index_version: {type: string}
        num_files: *count
        updated_at: {type: string, format: date-time}
        following: {type: boolean}
        last_refresh: {type: [string, "null"], format: date-time}
        last_error: {type: [string, "null"]}
        last_error_at: {type: [string, "null"], format: date-time}
        unreadable:
          type: array
          items: {type: object, required: [path, reason], properties: {path: {type: string}, reason: {type: string}}}
        ready: {type: boolean}
