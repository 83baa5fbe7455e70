-- For wrk: posts the file named after `--` to the indexes logs-0, logs-1, ... in turn, and prints a summary as JSON.
local body, indexes, sent, only = nil, 0, 0, nil
local threads = {}
stored, refused, failed = 0, 0, 0

function setup(thread)
  threads[#threads + 1] = thread
end

local function to(index)
  return wrk.format("POST", "/logs-" .. index .. "/_bulk", { ["Content-Type"] = "application/x-ndjson" }, body)
end

function init(args)
  body, indexes = io.open(args[1], "rb"):read("*a"), tonumber(args[2])
  only = indexes == 1 and to(0)
end

function request()
  sent = sent + 1
  return only or to(sent % indexes)
end

function response(status, headers, reply)
  if status == 200 and reply:sub(1, 100):find('"errors":false', 1, true) then
    stored = stored + 1
  elseif status == 503 and (headers["retry-after"] or headers["Retry-After"]) then
    refused = refused + 1
  else
    failed = failed + 1
  end
end

function done(summary)
  local e, thread = summary.errors, threads[1]
  print(string.format('{"seconds": %f, "stored": %d, "refused": %d, "failed": %d}', summary.duration / 1e6,
    thread:get("stored"), thread:get("refused"), thread:get("failed") + e.connect + e.read + e.write + e.timeout))
end
