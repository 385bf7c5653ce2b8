#!/bin/bash
# usage: site_network.sh FOLDER
# Trains on six sites with mutual TLS, each in a network namespace that refuses all inbound connections.
# FOLDER has site1.csv to site6.csv, and gets the output of three runs: plain, again and secure. Needs root.
# Nothing here can reach any network but its own.
set -euo pipefail
muster=$(realpath "${MUSTER:-$(dirname "$0")/../../build/muster}")

# The process namespace ends everything that was started here when the script does.
[[ -n ${SITES_ISOLATED:-} ]] ||
  exec env SITES_ISOLATED=1 MUSTER="$muster" unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"

mount -t tmpfs none /run
cd "$1"
hub=10.78.0.100
sites=(site1 site2 site3 site4 site5 site6)

"$muster" certs authority
for name in hub "${sites[@]}"; do "$muster" certs request "$name"; done
"$muster" certs sign hub.csr --hosts $hub
for name in "${sites[@]}"; do "$muster" certs sign "$name.csr"; done
cat site?.crt >peers.pem

ip link set lo up
ip link add switch type bridge
ip address add $hub/24 dev switch
ip link set switch up
for name in "${sites[@]}"; do
  n=${name#site}
  ip netns add "$name"
  ip link add "link$n" type veth peer name eth0 netns "$name"
  ip link set "link$n" master switch up
  ip -n "$name" address add "10.78.0.$n/24" dev eth0
  ip -n "$name" link set eth0 up
  # Routing rules, since not every kernel has netfilter. TCP leaves only for the coordinator's port, so
  # nothing in the namespace can answer a connection from outside.
  ip -n "$name" rule add priority 1 ipproto tcp to $hub dport 7000 lookup main
  ip -n "$name" rule add priority 2 ipproto tcp prohibit
  ip netns exec "$name" "$muster" site --join $hub:7000 --data "$name.csv" --state "$name.state" --approve-all \
    --tls-ca authority/ca.crt --tls-cert "$name.crt" --tls-key "$name.key" --peers peers.pem --threads 1 2>"$name.log" &
done

# The rules must keep out even a connection to a port that is open, and be all that keeps it out.
ip netns exec site1 "$muster" worker --listen 10.78.0.1 --port 9000 --insecure --threads 1 2>worker.log &
worker=$!
until grep -q listening worker.log; do kill -0 $worker && sleep 0.05; done
if timeout 2 bash -c '</dev/tcp/10.78.0.1/9000'; then echo "a namespace took an inbound connection" && exit 1; fi
ip -n site1 rule del priority 2
timeout 60 bash -c '</dev/tcp/10.78.0.1/9000'
ip -n site1 rule add priority 2 ipproto tcp prohibit
kill -KILL $worker
wait $worker || true

train() {
  "$muster" train --accept $hub:7000 --sites 6 --min-sites 6 --tls-ca authority/ca.crt --tls-cert hub.crt --tls-key hub.key \
    --label-column outcome --model softmax --rounds 20 --seed 1 --json "$@"
}
train >plain.jsonl
train >again.jsonl
train --secure >secure.jsonl

for name in "${sites[@]}"; do
  listening=$(ip netns exec "$name" ss --no-header --listening --tcp --udp)
  [[ -z $listening ]] || { echo "$name listens: $listening" && exit 1; }
done
