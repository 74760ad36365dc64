# A whole 8-GPU server as one VM with eight rails: each GPU has a VF of the NIC
# under its own PCIe switch. With every GPU, the VM gets the NVSwitches too.
version: 1
name: hgx
networks:
  rails: {subnet: 192.168.103.0/24}
vms:
  node:
    image: debian-13.qcow2  # beside this file, or in /var/lib/libvirt/images
    cpus: 64
    memory: 512GiB
    disk: 200GiB
    gpus: 8
    require: gpudirect
    # hugepages: 1GiB       # starts much sooner, once the host has reserved them
