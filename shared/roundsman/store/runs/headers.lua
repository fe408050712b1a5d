-- A run's header: the hash that holds what scripts need to know of it.
--
-- Set once:
--   agent tenant scope title home ancestors created   from the job; `home` is the agent's queue
--   serial rank    its number among all runs, and its position in its tenant's line
--   claim          its idempotency key
--   batch          the batch that it, or its root, was submitted in
--   tags start_at  from the job, if it has them; `tags` is JSON
-- Copied from the run's state by each commit:
--   state rounds spent held cap deadline
--   heard          how many messages it has read from its inbox
--   packet         the id of its packet, while it has ended
--   handoff        set while that packet waits for a person
--   deaf           set while a message cannot reopen it
--   waits          its open waits, as JSON
-- Kept by the scripts:
--   format version op     of the log's last record; `op` names the commit that wrote it
--   spent_below held_below   its sub-agents' part of its budget
--   place          one of five, each with its own meaning for the run's time in the due set:
--                    queued   check on it         sent     its message counts as lost
--                    leased   its lease expires   waiting  its timer fires
--                    ended    its review expires
--   queue          whose workers it needs next: `home`, unless a tool is bound to another
--   token owner    the lease; `owner` stays while the next round's message is the one that it sent
--   uncounted_minute uncounted_from   when it began to spend what the trend lacks, and `spent` then
--   lost_by        the worker whose lease expired, until the log says so
--   crashes        leases lost since a worker last gave one up
--   sends          round messages sent since the last commit
--   ready          since when it has waited for a worker
--   scheduled      set while it waits for its start
--   lacks_money    set from when a batch's run is refused a hold, until its round ends
--   counts_as_waiting   set while its batch counts it as waiting for a signal, an answer or a time
--   awaits_tool awaits_since   the tool for whose permit it is in line, and the lease that last asked
--   room           the bytes that are held for the result of a write in flight
--   sent           how many messages were put in its inbox
--   signals        how many signals and answers were put there
--   cancel sent_before_cancel   who has cancelled it, and `sent` at that time
--   stopped_by     who cancelled it, from its ending until it is reopened
--   packed         set while its log, packets and files are one compressed value
--   archived       set while its log, packets and files are only in an archive

local headers = {}

local STATE_FIELDS = {
  'state', 'rounds', 'spent', 'held', 'cap', 'deadline', 'heard', 'packet', 'handoff', 'deaf', 'waits',
}

-- Returns nil if there is no such run.
function headers.read(id)
  local run = read_hash(key.run(id))
  run.id = id
  return run.place and run or nil
end

function headers.set(run, fields)
  write_hash(key.run(run.id), run, fields)
end

-- Copies the run's state into its header, as of a new version of its log.
function headers.set_state(run, state, version)
  local fields = {format = FORMAT, version = version, op = args.op, lost_by = false, sends = false}
  for _, name in ipairs(STATE_FIELDS) do fields[name] = state[name] or false end
  headers.set(run, fields)
end

-- `new` is a `NewRun` in Python.
function headers.create(new)
  local run, serial = {id = new.id}, redis.call('INCR', key.serial)
  headers.set(run, new.fields)
  headers.set(run, {serial = serial, rank = serial - new.priority * 1e13})
  headers.set_state(run, new.state, new.version)
  if run.ancestors then redis.call('RPUSH', key.tree(string.match(run.ancestors, '%S+$')), run.id) end
  if new.key and redis.call('EXISTS', key.idempotency(new.key.key)) == 0 then
    redis.call('HSET', key.idempotency(new.key.key), 'format', FORMAT, 'run', run.id, 'job', new.key.job)
    headers.set(run, {claim = new.key.key})
  end
  return run
end

-- The ids of the runs above it, nearest first.
function headers.ancestors(run)
  local ids = {}
  for id in string.gmatch(run.ancestors or '', '%S+') do ids[#ids + 1] = id end
  return ids
end

function headers.unread_messages(run)
  return (run.sent or 0) - (run.heard or 0)
end

-- It has ended, and no decision by a person will send it on.
function headers.is_over(run)
  return run.place == 'ended' and (not run.handoff or run.state == 'user_cancel')
end

-- Its content is packed or archived, so it must be restored before it can change.
function headers.is_cold(run)
  return run.packed or run.archived
end

-- It has ended, and no cancel or message is about to change that.
function headers.is_at_rest(run)
  return run.place == 'ended' and not run.cancel and (run.deaf or headers.unread_messages(run) == 0)
end

return headers
