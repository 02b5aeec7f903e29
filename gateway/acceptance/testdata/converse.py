"""Holds the conversation that clients_test.go describes, and prints what it hears."""
import json
import sys

import paho.mqtt.client as mqtt

call = json.loads(sys.argv[1])
options = {
    "protocol": call["Version"],
    "transport": "websockets" if call["Scheme"].startswith("ws") else "tcp",
}
if hasattr(mqtt, "CallbackAPIVersion"):
    options["callback_api_version"] = mqtt.CallbackAPIVersion.VERSION2
client = mqtt.Client(client_id=call["ID"], **options)
if call["CAFile"]:
    client.tls_set(call["CAFile"], call["CertFile"] or None, call["KeyFile"] or None)
if call["Password"]:
    client.username_pw_set(call["User"], call["Password"])
heard = []


def connected(_client, _data, _flags, reason, *_):
    if reason != 0:
        sys.exit(f"refused: {reason}")
    client.subscribe(call["Filter"], 2)


def subscribed(*_):
    client.publish(call["Forbidden"], "forbidden")
    for qos in range(3):
        client.publish(call["Topic"], f"at{qos}", qos)


def received(_client, _data, message):
    print(f"{message.topic}={message.payload.decode()}@{message.qos}")
    heard.append(message)
    if len(heard) == 3:
        client.disconnect()


client.on_connect, client.on_subscribe, client.on_message = connected, subscribed, received
client.connect(call["Host"], int(call["Port"]))
client.loop_forever()
