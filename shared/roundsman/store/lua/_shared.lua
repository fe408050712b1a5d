-- Comes before every script.
--
-- ARGV: the prefix; the time, if a test sets it; the arguments as JSON; then payloads, which Lua
-- never parses. Every script answers with the time first. An error in Lua keeps the writes before
-- it, so scripts check first and write last. All are safe to send twice.
--
-- A run's hash:
--   format agent tenant scope title queue rank serial created    set at submit
--   version op                                the log's last record, and the write that made it
--   state rounds spent held deadline packet   copied from the log by each commit
--   place       queued, sent, leased, waiting or ended; what the run's due time means:
--                 queued   look in on it        sent    its message is lost
--                 leased   its lease expires    waiting its timer fires
--                 ended    its review expires
--   token owner the lease
--   lost_by     the worker whose lease expired, until the log says so
--   crashes     leases lost since the last round that finished
--   sends       messages sent since the last commit
--   ready       since when it has waited for a worker; `waited`, how long its last wait was
--   cancel      who asked, until the run has acted on it
--   sent heard  how many messages it was sent, and how many of them are in its log
--   deaf        set while a message cannot reopen it
--   handoff     set while its packet waits for a person

local args = cjson.decode(ARGV[3])
local now = tonumber(ARGV[2])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

local LOOK_IN_MS = 600000
local RESEND_MS = 3000
local MAX_RESEND_MS = 60000

local function read_hash(name)
  local flat, hash = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function has_mail(run)
  return tonumber(run.sent or 0) > tonumber(run.heard or 0)
end

local function signal(list)
  if redis.call('LLEN', list) == 0 then
    redis.call('LPUSH', list, 1)
    redis.call('PEXPIRE', list, 60000)
  end
end

-- Nobody holds a run that is not leased, so the dispatcher must see its deadline and its cancel.
local function set_due(id, run, at)
  if run.cancel then at = now end
  redis.call('ZADD', key.due, math.min(at, tonumber(run.deadline) or at), id)
end

local function vacate(id, run, place)
  redis.call('HSET', key.run(id), 'place', place)
  redis.call('HDEL', key.run(id), 'token', 'owner')
  redis.call('SREM', key.admitted(run.queue), id)
  redis.call('ZREM', key.queued(run.queue), id)
end

local function enqueue(id, run)
  vacate(id, run, 'queued')
  redis.call('HSETNX', key.run(id), 'ready', now)
  redis.call('ZADD', key.queued(run.queue), run.rank, id)
  set_due(id, run, now + LOOK_IN_MS)
end

local function mark_sent(id, run)
  local sends = redis.call('HINCRBY', key.run(id), 'sends', 1)
  redis.call('HSET', key.run(id), 'place', 'sent')
  set_due(id, run, now + math.min(RESEND_MS * 2 ^ (sends - 1), MAX_RESEND_MS))
end

local function count(series, amount)
  redis.call('HINCRBY', key.counters, series, amount)
end

-- The slots of live workers, and how many of them are busy, by queue.
local function capacity()
  local slots, busy = {}, {}
  for worker, json in pairs(read_hash(key.workers)) do
    local beat = cjson.decode(json)
    if beat.expires_ms <= now then
      redis.call('HDEL', key.workers, worker)
    else
      for _, queue in ipairs(beat.queues) do
        slots[queue] = (slots[queue] or 0) + beat.slots
        busy[queue] = (busy[queue] or 0) + math.min(beat.busy, beat.slots)
      end
    end
  end
  return slots, busy
end
