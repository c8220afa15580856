#!/usr/bin/env bash
# Starts a script as two nodes of one rank each, with a torchrun for each: two_launchers.sh SCRIPT...
port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
for node in 0 1; do
  CUDA_VISIBLE_DEVICES=$node ASCEND_RT_VISIBLE_DEVICES=$node \
    torchrun --nnodes 2 --node-rank $node --master-addr 127.0.0.1 --master-port "$port" "$@" &
  launchers[node]=$!
done
wait "${launchers[0]}"
