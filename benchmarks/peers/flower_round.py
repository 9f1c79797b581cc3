"""Flower's side of `benchmarks.rounds`, run in Flower's own environment.

Arguments: `server` or `client`, a port, and the numbers of clients, floats, rounds and rounds of
warm-up. Each prints its CPU time after the warm-up and at the end; the server first prints when
each round ended.
"""

import json
import sys
import time

import numpy as np
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.compat.client.app import start_client
from flwr.compat.server.app import start_server
from flwr.server import ServerConfig
from flwr.server.strategy import FedAvg

role, (port, clients, floats, rounds, warm_up) = sys.argv[1], map(int, sys.argv[2:])
address, ends, used = f"127.0.0.1:{port}", [], []


def note_time(*_):
    ends.append(time.perf_counter())
    if len(ends) in (warm_up + 1, rounds + 1):
        used.append(time.process_time())


class Echo(NumPyClient):
    def fit(self, parameters, config):
        note_time()
        return parameters, 1, {}


if role == "client":
    start_client(server_address=address, client=Echo().to_client(), insecure=True)
    sys.stdout.write(json.dumps(used) + "\n")  # in one piece, since the clients share a log
else:
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=ndarrays_to_parameters([np.random.default_rng(0).random(floats, "f")]),
        evaluate_fn=note_time,
    )
    start_server(server_address=address, config=ServerConfig(rounds + 1), strategy=strategy)
    print(json.dumps([ends, used]))
