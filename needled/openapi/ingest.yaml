openapi: 3.1.0
info:
  title: Needle ingest
  version: "1"
  description: >-
    OTLP over HTTP, and Elasticsearch's bulk API. The Elasticsearch routes also exist under `/api/v1/_elastic`, and
    take PUT for POST. A body may be gzip, deflate or zstd. A refused request stores nothing, except after 504.
security: [{}, {bearer: []}, {basic: []}]
paths:
  /v1/logs:
    post:
      operationId: exportLogs
      summary: OTLP log records, into `events`
      parameters: &export
        - &commit {name: commit, in: query, schema: &mode {enum: [wait_for, auto, force], default: wait_for}}
        - &commit-header {name: X-Siglake-Commit, in: header, schema: *mode, description: The parameter wins.}
        - &tenant {name: X-Scope-OrgID, in: header, schema: {type: string, pattern: "^[A-Za-z0-9_-]{1,128}$"}}
        - {name: X-Siglake-Index, in: header, schema: &index-id {type: string, pattern: "^[a-z0-9][a-z0-9_.-]{0,127}$"}}
      requestBody:
        required: true
        description: OpenTelemetry's ExportLogsServiceRequest.
        content:
          application/json:
            schema: {type: object, properties: {resourceLogs: {type: array, items: {type: object}}}}
            example: {resourceLogs: [{scopeLogs: [{logRecords: [{body: {stringValue: paid}}]}]}]}
          application/x-protobuf: &binary {schema: {type: string, format: binary}}
      responses: &exported
        "200":
          description: Empty if every record was stored.
          content:
            application/json:
              schema:
                type: object
                properties:
                  partialSuccess:
                    type: object
                    required: [errorMessage]
                    properties:
                      rejectedLogRecords: {type: string}
                      rejectedSpans: {type: string}
                      errorMessage: {type: string}
            application/x-protobuf: {}
        "400": &error {$ref: "#/components/responses/Error"}
        "401": *error
        "403": *error
        "404": *error
        "408": *error
        "413": *error
        "415": *error
        "429": *error
        "500": *error
        "503": *error
        "504": *error
  /v1/traces:
    post:
      operationId: exportTraces
      summary: OTLP spans, into `traces`
      parameters: *export
      requestBody:
        required: true
        description: OpenTelemetry's ExportTraceServiceRequest.
        content:
          application/json:
            schema: {type: object, properties: {resourceSpans: {type: array, items: {type: object}}}}
            example:
              resourceSpans:
                - scopeSpans: [{spans: [{traceId: 0af7651916cd43dd8448eb211c80319c, spanId: b7ad6b7169203331, name: pay}]}]
          application/x-protobuf: *binary
      responses: *exported
  /_bulk:
    post:
      operationId: bulk
      summary: Documents, into the indexes that their actions name
      parameters: [*commit, *commit-header, *tenant]
      requestBody: &actions
        required: true
        description: An `index` or `create` action on a line, then its document on the next.
        content:
          application/x-ndjson: {schema: &lines {type: string, minLength: 1}}
          text/plain:
            schema: *lines
            example: "{\"index\":{\"_index\":\"events\"}}\n{\"message\":\"paid\"}\n"
      responses: &bulked
        "200":
          description: An item for each action, in order. A bad document fails alone.
          content:
            application/json:
              schema:
                type: object
                required: [took, errors, items]
                properties:
                  took: {type: integer}
                  errors: {type: boolean}
                  items: {type: array, items: {type: object, additionalProperties: {$ref: "#/components/schemas/Item"}}}
        "400": &elastic {$ref: "#/components/responses/ElasticError"}
        "401": *elastic
        "403": *elastic
        "408": *elastic
        "413": *elastic
        "415": *elastic
        "429": *elastic
        "500": *elastic
        "503": *elastic
        "504": *elastic
  /{index}/_bulk:
    post:
      operationId: bulkIntoIndex
      summary: Documents, into this index unless an action names another
      parameters: &into [{name: index, in: path, required: true, schema: *index-id, example: events}, *commit, *commit-header, *tenant]
      requestBody: *actions
      responses: *bulked
  /{index}/_doc:
    post:
      operationId: document
      summary: One document
      parameters: *into
      requestBody: {required: true, content: {application/json: {schema: {type: object}, example: {message: paid}}}}
      responses:
        "201": {description: Stored., content: {application/json: {schema: {$ref: "#/components/schemas/Item"}}}}
        "400": *elastic
        "401": *elastic
        "403": *elastic
        "404": *elastic
        "408": *elastic
        "413": *elastic
        "415": *elastic
        "429": *elastic
        "500": *elastic
        "503": *elastic
        "504": *elastic
  /:
    get:
      operationId: info
      summary: The version that Elasticsearch's clients check
      responses:
        "200":
          description: 8.17.0.
          content: {application/json: {schema: {type: object, required: [name, cluster_name, version, tagline]}}}
        "401": *elastic
        "403": *elastic
  /_cluster/health:
    get:
      operationId: clusterHealth
      summary: The health that shippers check
      responses:
        "200":
          description: Always green.
          content: {application/json: {schema: {type: object, required: [status], properties: {status: {const: green}}}}}
        "401": *elastic
        "403": *elastic
  /api/v1/stream:
    get:
      operationId: stream
      summary: The tenant's rows as they are stored
      parameters: [*tenant]
      responses:
        "200": {description: An event for each row., content: {text/event-stream: {schema: {type: string}}}}
        "400": *error
        "401": *error
        "403": *error
  /healthz:
    get:
      operationId: health
      summary: Whether the process runs
      security: []
      responses: {"200": &ok {description: It does., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}}
  /readyz:
    get:
      operationId: ready
      summary: Whether the WAL can be written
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
      responses: {"200": *prometheus, "401": *error, "403": *error}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: The token is the password.}
  responses:
    Error:
      description: 429 and 503 carry `Retry-After`.
      content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
    ElasticError:
      description: 429 and 503 carry `Retry-After`.
      content:
        application/json:
          schema:
            type: object
            required: [error, status]
            properties: {error: {$ref: "#/components/schemas/Cause"}, status: {type: integer}}
  schemas:
    Status:
      type: object
      required: [text, code]
      properties: {text: {type: string}, code: {type: integer}, retry_after_secs: {type: integer}}
    Cause:
      type: object
      required: [type, reason]
      properties: {type: {type: string}, reason: {type: string}}
    Item:
      type: object
      required: [status]
      properties:
        _index: {type: [string, "null"]}
        _id: {type: string}
        status: {type: integer}
        result: {const: created}
        error: {$ref: "#/components/schemas/Cause"}
