openapi: 3.1.0
info:
  title: Needle queries
  version: "1"
  description: >-
    SQL, jobs, Jaeger, indexes and delete tasks on a lake. Every response has `x-siglake-server-micros`. The Jaeger
    routes also exist under `/api/v1/jaeger/{index}`, for any index with the columns of `traces`.
security: [{}, {bearer: []}]
paths:
  /api/v1/sql:
    post:
      operationId: sql
      summary: One read-only statement, spread over the peers if it is large
      requestBody: &statement
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Statement"}
            example: {query: "SELECT source, count(*) FROM events GROUP BY source"}
      responses: &answered
        "200":
          description: The rows, or with `dry_run` the plan. Incomplete NDJSON ends with a `_meta` object.
          content:
            application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Records"}, {$ref: "#/components/schemas/Plan"}]}}
            application/x-ndjson: {}
            application/vnd.apache.arrow.stream: {}
        "202":
          description: With `priority` batch, the job.
          content:
            application/json:
              schema:
                type: object
                required: [job_id, status_url, result_url, priority]
                properties: {job_id: &uuid {type: string, format: uuid}, status_url: &text {type: string}, result_url: *text}
        "400": &error {$ref: "#/components/responses/Error"}
        "401": *error
        "403": *error
        "413":
          description: The first rows of too many, or an error.
          content:
            application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Records"}, {$ref: "#/components/schemas/Error"}]}}
        "422": &unknown-limit {description: An unknown key in `limits`., content: {text/plain: {schema: *text}}}
        "429": *error
        "500": *error
        "503": *error
        "504": *error
  /api/v1/sql/local:
    post: {operationId: sqlLocal, summary: The same on this process alone, requestBody: *statement, responses: *answered}
  /api/v1/sql/distributed:
    post: {operationId: sqlDistributed, summary: The same on the peers, requestBody: *statement, responses: *answered}
  /api/v1/sql/explain:
    post:
      operationId: sqlExplain
      summary: The plan and its cost, with nothing executed
      requestBody: *statement
      responses:
        "200": {description: The plan., content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        "400": *error
        "401": *error
        "403": *error
        "413": *error
        "422": *unknown-limit
        "429": *error
        "500": *error
        "503": *error
        "504": *error
  /api/v1/sql/shard:
    post:
      operationId: sqlShard
      summary: A statement on one slice of one generation
      requestBody:
        required: true
        content:
          application/json:
            example: {query: SELECT raw FROM events, shard: {index: 0, count: 2}}
            schema:
              type: object
              required: [query]
              properties:
                query: *text
                shard: {$ref: "#/components/schemas/Shard"}
                priority: &priority {enum: [interactive, batch]}
                tenant: {type: string, description: Needs the peer token.}
                pin:
                  type: object
                  required: [table]
                  properties:
                    table: *text
                    snapshot_id: {type: integer, format: int64}
                    schema_id: {type: integer, format: int32}
                    table_uuid: *uuid
                    empty: &flag {type: boolean}
      responses:
        "200": {description: The rows., content: {application/vnd.apache.arrow.stream: {}}}
        "400": *error
        "401": *error
        "403": *error
        "413": *error
        "429": *error
        "500": *error
        "503": *error
        "504": *error
  /api/v1/jobs/{id}:
    parameters: &by-uuid [{name: id, in: path, required: true, schema: *uuid}]
    get:
      operationId: job
      summary: A job's state
      responses:
        "200": {description: The job., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        "400": *error
        "404": *error
        default: *error
    delete:
      operationId: cancelJob
      summary: Cancels a job
      responses:
        "202":
          description: Cancelled.
          content: {application/json: {schema: {type: object, required: [cancelled], properties: {cancelled: *uuid}}}}
        "400": *error
        "404": *error
        "409": *error
        default: *error
  /api/v1/jobs/{id}/result:
    parameters: *by-uuid
    get:
      operationId: jobResult
      summary: A job's rows; 404 until it ends, and 409 unless it succeeded
      responses:
        "200": {description: The rows., content: {application/json: {schema: {$ref: "#/components/schemas/Records"}}}}
        "400": *error
        "404": *error
        "409": *error
        default: *error
  /api/v1/indexes:
    get:
      operationId: indexes
      summary: Every index
      responses:
        "200":
          description: Their configs.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Index"}}}}
        default: *error
    post:
      operationId: createIndex
      summary: Makes an index
      requestBody: &index
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Index"}
            example:
              index_id: orders
              doc_mapping: &mapping
                timestamp_field: at
                key_fields: [buyer]
                field_mappings: [{name: at, type: datetime, required: true}, {name: buyer, type: text}]
      responses:
        "201": &config {description: The config., content: {application/json: {schema: {$ref: "#/components/schemas/Index"}}}}
        "400": *error
        "409": *error
        default: *error
  /api/v1/indexes/{id}:
    parameters: &by-index
      - {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/IndexId"}, example: orders}
    get:
      operationId: index
      summary: An index's config
      responses: {"200": *config, "404": *error, default: *error}
    put:
      operationId: updateIndex
      summary: Appends optional fields, or changes settings
      requestBody: *index
      responses: {"200": *config, "400": *error, "404": *error, default: *error}
    delete:
      operationId: dropIndex
      summary: Drops an index and its rows
      responses: {"204": {description: Dropped.}, "400": *error, "404": *error, default: *error}
  /api/v1/indexes/{id}/status:
    parameters: *by-index
    get:
      operationId: indexStatus
      summary: Where an index's Iceberg table is
      responses:
        "200":
          description: Its state.
          content:
            application/json:
              schema:
                type: object
                required: [table_uuid, location, metadata_location, snapshot_id, schema_id, wal_rows]
                properties:
                  table_uuid: *uuid
                  location: *text
                  metadata_location: *text
                  snapshot_id: {type: [integer, "null"], format: int64}
                  schema_id: {type: integer}
                  wal_rows: &count {type: integer, minimum: 0}
        "404": *error
        default: *error
  /api/v1/index-templates:
    get:
      operationId: templates
      summary: Every template
      responses:
        "200":
          description: By id.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Template"}}}}
        default: *error
  /api/v1/index-templates/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string, minLength: 1}, example: apps}]
    put:
      operationId: putTemplate
      summary: Adds or replaces a template
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Template"}
            example: {template_id: apps, index_id_patterns: [app-*], priority: 0, doc_mapping: *mapping}
      responses:
        "200": {description: The template., content: {application/json: {schema: {$ref: "#/components/schemas/Template"}}}}
        "400": *error
        default: *error
    delete:
      operationId: deleteTemplate
      summary: Deletes a template
      responses: {"204": {description: Deleted.}, "404": *error, default: *error}
  /api/v1/delete-tasks:
    get:
      operationId: deleteTasks
      summary: Every delete task
      parameters: [{name: index_id, in: query, schema: *text}]
      responses:
        "200":
          description: Oldest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Task"}}}}
        default: *error
    post:
      operationId: createDeleteTask
      summary: Erases the rows for which a predicate is true
      requestBody:
        required: true
        content:
          application/json:
            example: {index_id: events, predicate_sql: "host = 'retired'"}
            schema:
              type: object
              required: [index_id, predicate_sql]
              properties:
                index_id: {$ref: "#/components/schemas/IndexId"}
                predicate_sql: *text
                start_ts: &when {type: [string, "null"], format: date-time}
                end_ts: *when
      responses:
        "201": &task {description: The task., content: {application/json: {schema: {$ref: "#/components/schemas/Task"}}}}
        "400": *error
        "404": *error
        default: *error
  /api/v1/delete-tasks/{id}:
    parameters: *by-uuid
    get:
      operationId: deleteTask
      summary: One delete task
      responses: {"200": *task, "404": *error, default: *error}
  /api/services:
    get:
      operationId: jaegerServices
      summary: Every service
      responses: &names
        "200":
          description: Sorted names.
          content:
            application/json:
              schema: {type: object, required: [data, total], properties: {data: &texts {type: array, items: *text}, total: *count}}
        default: *error
  /api/services/{service}/operations:
    get:
      operationId: jaegerOperations
      summary: A service's operations
      parameters: [{name: service, in: path, required: true, schema: {type: string, minLength: 1}, example: shop}]
      responses: *names
  /api/traces:
    get:
      operationId: jaegerSearch
      summary: The newest traces that have a span that matches all of the parameters
      parameters:
        - {name: service, in: query, schema: *text, example: shop}
        - {name: operation, in: query, schema: *text}
        - {name: start, in: query, schema: &micros {type: integer, format: int64}, description: Epoch microseconds.}
        - {name: end, in: query, schema: *micros}
        - {name: minDuration, in: query, schema: *text, description: Such as 1.5s or 20ms.}
        - {name: maxDuration, in: query, schema: *text}
        - {name: tags, in: query, schema: *text, description: A JSON object.}
        - {name: tag, in: query, schema: *texts, description: "One tag, as key:value."}
        - {name: traceID, in: query, schema: *texts, description: Fetches these traces in place of a search.}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1500, default: 20}}
      responses: &traces
        "200":
          description: Whole traces.
          content:
            application/json:
              schema:
                type: object
                required: [data, total]
                properties: {data: {type: array, items: {$ref: "#/components/schemas/Trace"}}, total: *count}
        "400": *error
        "404": *error
        default: *error
  /api/traces/{id}:
    get:
      operationId: jaegerTrace
      summary: One trace
      parameters:
        - name: id
          in: path
          required: true
          schema: {type: string, pattern: "^[0-9A-Fa-f]{1,32}$"}
          example: 0af7651916cd43dd8448eb211c80319c
      responses: *traces
  /healthz:
    get:
      operationId: health
      summary: Whether the process runs
      security: []
      responses:
        "200": &status
          description: "`ok`, `ready` or `not_ready`."
          content: {application/json: {schema: {type: object, required: [status], properties: {status: *text, error: *text}}}}
  /readyz:
    get: {operationId: ready, summary: Whether the catalog answers, security: [], responses: {"200": *status, "503": *status}}
  /metrics:
    get:
      operationId: metrics
      summary: Counters
      security: []
      responses: {"200": {description: Prometheus text., content: {text/plain: {schema: *text}}}}
  /debug/memory-pool:
    get:
      operationId: memoryPool
      summary: What SQL holds
      responses:
        "200":
          description: All null if the pool is unbounded.
          content:
            application/json:
              schema:
                type: object
                required: [limit_bytes, reserved_bytes, top_consumers]
                properties:
                  limit_bytes: &optional-count {type: [integer, "null"], minimum: 0}
                  reserved_bytes: *optional-count
                  top_consumers: &optional-text {type: [string, "null"]}
        default: *error
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  responses:
    Error:
      description: 429 and 503 carry `Retry-After`.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Error:
      type: object
      required: [error, code]
      properties:
        error: *text
        code: {type: integer}
        reason: *text
        pin: {type: [object, "null"]}
        cost: {$ref: "#/components/schemas/Cost"}
        stats: {$ref: "#/components/schemas/Stats"}
    Statement:
      type: object
      required: [query]
      properties:
        query: *text
        format: {enum: [records, ndjson, arrow]}
        row_format: {enum: [arrays, objects]}
        priority: *priority
        default_order: {type: boolean, default: true}
        dry_run: {type: boolean, default: false}
        shard: {$ref: "#/components/schemas/Shard"}
        limits:
          type: object
          additionalProperties: false
          properties:
            timeout_seconds: {type: number, minimum: 0}
            max_rows_returned: *count
            max_rows_scanned: *count
            max_bytes_scanned: *count
            circuit_breakers: {description: Accepted and ignored.}
    Shard:
      type: object
      required: [index, count]
      properties: {index: *count, count: {type: integer, minimum: 1}}
    Records:
      type: object
      required: [columns, row_count, rows, cost, stats]
      properties:
        columns: *texts
        row_count: *count
        rows: {type: array, items: {type: [array, object]}}
        truncated: {const: true}
        max_rows: *count
        cost: {$ref: "#/components/schemas/Cost"}
        stats: {$ref: "#/components/schemas/Stats"}
    Plan:
      type: object
      required: [plan, cost]
      properties: {plan: *text, cost: {$ref: "#/components/schemas/Cost"}}
    Cost:
      type: object
      required: [estimated_bytes_scanned, estimated_rows_processed, estimated_runtime_seconds, files_considered,
                 files_to_scan, warnings, exact, complexity_class]
      properties:
        estimated_bytes_scanned: *count
        estimated_rows_processed: *count
        estimated_runtime_seconds: {type: number}
        files_considered: *count
        files_to_scan: *count
        warnings: *texts
        exact: *flag
        complexity_class: {enum: [small, medium, large, huge]}
    Stats:
      type: object
      required: [rows_scanned, bytes_scanned, spill_bytes, served_by, phases, scan]
      properties:
        rows_scanned: *count
        bytes_scanned: *count
        spill_bytes: *count
        served_by: {enum: [key_index, metadata, scan, cache]}
        phases:
          type: object
          required: [plan_micros, buffer_delta_micros, collect_micros, render_micros]
          properties: {distributed: {type: object, required: [mode, peers, shard_wall_micros, merge_micros]}}
          additionalProperties: *count
        scan:
          type: [object, "null"]
          required: [files_planned, files_read, files_pruned_bloom, planned_bytes, planned_rows, row_groups_considered,
                     row_groups_read, row_groups_pruned_bloom, row_groups_pruned_stats, rows_pruned_selection,
                     object_store_reads, fetched_bytes, decoded_bytes, ordering]
          properties: {ordering: *text}
          additionalProperties: *count
    Job:
      type: object
      required: [job_id, status, priority, query, submitted_at, started_at, ended_at, cost, error]
      properties:
        job_id: *uuid
        status: {enum: [pending, running, succeeded, failed, cancelled, timeout]}
        priority: *priority
        query: *text
        submitted_at: *when
        started_at: *when
        ended_at: *when
        cost: {oneOf: [{$ref: "#/components/schemas/Cost"}, {type: "null"}]}
        error: *optional-text
    Task:
      type: object
      required: [task_id, index_id, predicate_sql, start_ts, end_ts, table_uuid, created_at, state, files_rewritten,
                 rows_deleted, error]
      properties:
        task_id: *uuid
        index_id: *text
        predicate_sql: *text
        start_ts: *when
        end_ts: *when
        table_uuid: *uuid
        created_at: *when
        state: {enum: [pending, running, done, failed]}
        files_rewritten: *optional-count
        rows_deleted: *optional-count
        error: *optional-text
        claim: {type: object, required: [present, observed_at, claimant, claimed_at, age_seconds]}
    IndexId: {type: string, pattern: "^[a-z0-9][a-z0-9_.-]{0,127}$"}
    Index:
      type: object
      required: [index_id, doc_mapping]
      additionalProperties: false
      properties:
        index_id: {$ref: "#/components/schemas/IndexId"}
        doc_mapping: {$ref: "#/components/schemas/Mapping"}
        retention: {$ref: "#/components/schemas/Retention"}
        index_at_flush: *flag
    Template:
      type: object
      required: [template_id, index_id_patterns, priority, doc_mapping]
      additionalProperties: false
      properties:
        template_id: *text
        index_id_patterns: {type: array, minItems: 1, items: *text}
        priority: {type: integer, format: int32}
        doc_mapping: {$ref: "#/components/schemas/Mapping"}
        retention: {$ref: "#/components/schemas/Retention"}
    Retention:
      type: object
      required: [period_secs]
      additionalProperties: false
      properties: {period_secs: {type: integer, minimum: 1}, schedule: *text}
    Mapping:
      type: object
      required: [timestamp_field, field_mappings]
      additionalProperties: false
      properties:
        timestamp_field: *text
        mode: {enum: [dynamic, lenient, strict]}
        key_fields: *texts
        tag_fields: *texts
        default_search_fields: *texts
        field_mappings:
          type: array
          maxItems: 256
          items:
            type: object
            required: [name, type]
            additionalProperties: false
            properties:
              name: {type: string, pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
              type: {enum: [text, long, double, bool, datetime, bytes, json]}
              required: *flag
              tokenizer: {enum: [default, raw, stem]}
    Trace:
      type: object
      required: [traceID, spans, processes]
      properties:
        traceID: *text
        processes:
          type: object
          additionalProperties:
            type: object
            required: [serviceName, tags]
            properties: {serviceName: *text, tags: {$ref: "#/components/schemas/Tags"}}
        spans:
          type: array
          items:
            type: object
            required: [traceID, spanID, operationName, references, startTime, duration, tags, logs, processID]
            properties:
              traceID: *text
              spanID: *text
              operationName: *text
              references: {type: array, items: {type: object, required: [refType, traceID, spanID]}}
              startTime: *micros
              duration: *micros
              tags: {$ref: "#/components/schemas/Tags"}
              logs: {type: array, items: {type: object, required: [timestamp, fields]}}
              processID: *text
    Tags:
      type: array
      items:
        type: object
        required: [key, type, value]
        properties: {key: *text, type: {enum: [string, bool, int64, float64]}}
