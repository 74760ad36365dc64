# Two VMs, each with a GPU and a VF of the NIC nearest to it.
# Each guest sees the PCIe switches that lie between the two on the host.
version: 1
name: gpudirect
networks:
  rdma: {subnet: 192.168.102.0/24}
defaults:
  image: debian-13.qcow2  # beside this file, or in /var/lib/libvirt/images
  cpus: 1
  memory: 1GiB
  gpus: 1
  # require: gpudirect    # refuse a host that cannot do it
  # disk: 40GiB
  # stack:                # install NVIDIA's open driver, for DMA-BUF; give it 4GiB of memory
  #   repositories:
  #     - {url: https://mirror.example/cuda/debian13/x86_64, key: cuda.asc}
vms:
  vm1: {}
  vm2: {}
