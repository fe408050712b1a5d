"""Prints the packets that need a person, from the exchange `packets`.

python examples/consumer.py
"""

import os

from kombu import Connection, Exchange, Message, Queue, binding

from roundsman import Packet

REASONS = ("review_required", "effect_unknown", "fatal_error")

packets = Exchange("packets", type="topic")
on_call = Queue("on-call", [binding(packets, routing_key=reason) for reason in REASONS])


def page(message: Message) -> None:
    packet = Packet.model_validate_json(message.body)
    news = "closed" if packet.final else f"needs one of {', '.join(packet.options)}"
    print(f"{packet.id} {packet.reason}: {news}", flush=True)
    message.ack()  # last, so that the broker keeps a packet that we crash on


def main() -> None:
    broker = Connection(os.environ["ROUNDSMAN_REDIS_URL"])
    with broker, broker.Consumer(on_call, on_message=page):
        while True:
            broker.drain_events()


if __name__ == "__main__":
    main()
