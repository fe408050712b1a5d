-- When this Redis is also the broker, a script sends the task's message itself, in kombu's form.

local MESSAGE = [=[{"body":"[[\"%s\",%d],{},{}]","content-encoding":"utf-8",]=]
  .. [["content-type":"application/json","headers":{"lang":"py","task":"roundsman.round","id":"%s"},]]
  .. [["properties":{"delivery_tag":"%s","delivery_info":{"exchange":"","routing_key":"%s"}}}]]

local function is_broker() return redis.call('EXISTS', key.is_broker) == 1 end

local function send_message(id, version, queue)
  local list, task = prefix .. '.rounds.' .. queue, id .. '-' .. args.op
  redis.call('LPUSH', list, string.format(MESSAGE, id, version, task, task, list))
end
