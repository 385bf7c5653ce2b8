#!/bin/bash
# Trains on three workers in network namespaces of their own, found under one DNS name. One is behind
# 50 ms of delay, one is cut off for a while, and one joins the name late. The weights must be those of a
# local run. Needs root. Nothing here can reach any network but its own.
set -euo pipefail
muster=$(realpath "${MUSTER:-$(dirname "$0")/../../build/muster}")

# The process namespace ends everything that was started here when the script does.
[[ -n ${POOL_ISOLATED:-} ]] ||
  exec env POOL_ISOLATED=1 MUSTER="$muster" unshare --net --mount --pid --fork --kill-child --mount-proc "$0"

mount -t tmpfs none /run
scratch=/run/pool
mkdir $scratch
train=("$muster" train --model softmax --cohort 12 --eval-every 0 --json)
last_hash() { tail -n 1 | grep -o '"weights_hash": *"[^"]*"'; }

# usage: await TEXT FILE
await() {
  for _ in $(seq 1200); do
    grep -q "$1" "$2" && return
    sleep 0.05
  done
  echo "never saw '$1' in $2:" && cat "$2" && exit 1
}

ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch up
for n in 2 3 4; do
  ip netns add host$n
  ip link add link$n type veth peer name eth0 netns host$n
  ip link set link$n master switch up
  ip -n host$n address add 10.77.0.$n/24 dev eth0
  ip -n host$n link set eth0 up
  ip netns exec host$n "$muster" worker --listen 10.77.0.$n --port 7000 --insecure --threads 1 2>$scratch/worker$n &
  await listening $scratch/worker$n
done

# Host 3's link goes through wirefilter, since not every kernel has netem.
ip link add slow type bridge
for tap in near far; do ip tuntap add $tap mode tap; done
ip link set far master slow up
ip link set link3 master slow
ip link set near master switch up
ip link set slow up
vde_switch --daemon --hub --tap far --sock $scratch/vde </dev/null
sleep infinity | wirefilter -v $scratch/vde:tap://near -d 50 >$scratch/wirefilter 2>&1 &

printf '127.0.0.1 localhost\n10.77.0.2 pool.test\n10.77.0.3 pool.test\n' >$scratch/hosts
mount --bind $scratch/hosts /etc/hosts
echo 'multi on' >$scratch/host.conf
mount --bind $scratch/host.conf /etc/host.conf

received() { ip netns exec "host$1" cat /sys/class/net/eth0/statistics/rx_bytes; }
await_traffic() {
  local before
  before=$(received "$1")
  for _ in $(seq 1200); do
    (($(received "$1") > before + 100000)) && return
    sleep 0.05
  done
  echo "host $1 got no work" && cat $scratch/log && exit 1
}

"${train[@]}" --rounds 1000000 --workers pool.test:7000 --worker-timeout 3 >$scratch/rounds 2>$scratch/log &
driver=$!
await_traffic 2
await_traffic 3

ip link set link2 nomaster
await 'lost the worker 10.77.0.2' $scratch/log
await_traffic 3
ip link set link2 master switch
await 'the worker 10.77.0.2:7000 is back' $scratch/log
await_traffic 2

echo '10.77.0.4 pool.test' >>$scratch/hosts
await_traffic 4
kill $driver
wait $driver || true

rounds=$(wc -l <$scratch/rounds)
on_the_pool=$(head -n "$rounds" $scratch/rounds | last_hash)
here=$("${train[@]}" --rounds "$rounds" | last_hash)
[[ $on_the_pool == "$here" ]] || { echo "the weights differ after $rounds rounds" && exit 1; }
echo "$rounds rounds through a delay, a partition and a new worker gave the local weights"
