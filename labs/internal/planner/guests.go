package planner

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"hydra/internal/journal"
	"hydra/internal/problem"
	"hydra/internal/steps"
	"hydra/labs/internal/image"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// PoolName is the storage pool that holds a lab's disks.
func PoolName(lab string) string { return "hydra-" + lab }

// networkName is the bridge of a virtio NIC. Each VLAN has its own, which keeps
// VLANs apart as a switch would. Names cannot hold dots, so these are unique.
func networkName(lab string, nic record.NIC) string {
	name := "hydra-" + lab + "." + nic.Network
	if nic.VLAN != 0 {
		name += "." + strconv.Itoa(nic.VLAN)
	}
	return name
}

// planGuests lists the changes in libvirt.
func (p *planner) planGuests() error {
	inventory := cmp.Or(p.Host.Libvirt, &vm.Inventory{KVM: true})
	pool, err := p.planPool(inventory)
	if err != nil {
		return err
	}
	if err := p.planNetworks(inventory); err != nil {
		return err
	}
	var errs []error
	for i, machine := range p.Machines {
		base, err := p.planDisk(p.Lab.VMs[i], machine, pool)
		errs = append(errs, err)
		p.planDomain(machine, pool, base, !inventory.KVM)
	}
	for _, machine := range p.Machines {
		if !p.isRunning(machine) {
			p.add(machine, steps.Start(machine.Domain()))
		}
	}
	return errors.Join(errs...)
}

func (p *planner) planPool(inventory *vm.Inventory) (*vm.Pool, error) {
	pool := vm.Pool{Name: PoolName(p.Lab.Name)}
	at := slices.IndexFunc(inventory.Pools, func(other vm.Pool) bool { return other.Name == pool.Name })
	switch {
	case at >= 0 && !inventory.Pools[at].Own:
		return nil, nameTaken("storage pool", pool.Name)
	case at >= 0:
		pool = inventory.Pools[at]
		pool.Volumes = slices.Clone(pool.Volumes)
	case p.PoolDirInUse && p.entry(steps.KindPool, pool.Name) == nil:
		return nil, problem.New(vm.PoolPath(pool.Name)+" holds files that hydra has no record of", "move them away, or change the lab's name")
	default:
		// Someone may have undefined the pool; the journal knows what is in it.
		for _, entry := range p.Host.Journal {
			if volume, ok := strings.CutPrefix(entry.Target, pool.Name+"/"); ok && p.PoolDirInUse {
				pool.Volumes = append(pool.Volumes, volume)
			}
		}
	}
	if !pool.Active {
		p.add(nil, steps.Pool(pool.Name, vm.State{Defined: pool.Own}))
	}
	return &pool, nil
}

func (p *planner) entry(kind, target string) *journal.Entry {
	for _, entry := range slices.Backward(p.Host.Journal) {
		if entry.Kind == kind && entry.Target == target {
			return entry
		}
	}
	return nil
}

func (p *planner) planNetworks(inventory *vm.Inventory) error {
	planned := map[string]bool{}
	for _, machine := range p.Machines {
		for _, nic := range machine.NICs {
			name := networkName(p.Lab.Name, nic)
			if nic.PF != "" || planned[name] {
				continue
			}
			planned[name] = true
			at := slices.IndexFunc(inventory.Networks, func(other vm.Network) bool { return other.Name == name })
			if at >= 0 && !inventory.Networks[at].Own {
				return nameTaken("network", name)
			}
			if at < 0 || !inventory.Networks[at].Active {
				p.add(nil, steps.Network(name, nic.MTU, vm.State{Defined: at >= 0}))
			}
		}
	}
	return nil
}

func diskName(machine *record.Machine) string { return machine.Name + ".qcow2" }

// planDisk returns the image that the VM's disk stands on.
func (p *planner) planDisk(spec *labfile.VM, machine *record.Machine, pool *vm.Pool) (vm.Image, error) {
	found := cmp.Or(p.Images[spec.Image], &image.Image{Image: vm.Image{Path: spec.Image}, Readable: true})
	size := max(spec.Disk, found.Size)
	if spec.Disk != 0 && spec.Disk < found.Size {
		return vm.Image{}, problem.Input(fmt.Sprintf("the disk of %s is to be %s, smaller than its image's %s", spec.Name,
			units.BytesSize(float64(spec.Disk)), units.BytesSize(float64(found.Size))), "raise `disk:`, or leave it out")
	}
	memo := map[string]string{"image": found.Path, "fingerprint": found.Fingerprint, "size": strconv.FormatUint(size, 10)}
	kept := slices.Contains(pool.Volumes, diskName(machine))
	if entry := p.entry(steps.KindDisk, steps.VolumeTarget(pool.Name, diskName(machine))); kept && entry != nil && p.Images != nil {
		if entry.Memo["fingerprint"] != found.Fingerprint {
			return vm.Image{}, problem.New(
				fmt.Sprintf("the kept disk of %s was made from %s as it was then, and %s is a different image, which would corrupt it", spec.Name, entry.Memo["image"], found.Path),
				"put the old image back, or delete the lab's disks with `hydra down "+p.Lab.Name+" --purge`")
		}
		if entry.Memo["size"] != memo["size"] {
			p.note("the disk of %s keeps the size that it was made with", spec.Name)
		}
	}
	base, err := p.planBase(found, pool)
	if !kept {
		disk := steps.Disk(pool.Name, diskName(machine), "create the disk of "+spec.Name+" over "+found.Path, base, size)
		disk.Memo = memo
		p.add(machine, disk)
	}
	return base, err
}

// planBase copies an image that QEMU cannot reach, such as one in a home
// folder, and never changes the permissions of the user's file.
func (p *planner) planBase(found *image.Image, pool *vm.Pool) (vm.Image, error) {
	name := "base-" + found.Fingerprint + ".img"
	copied := vm.Image{Path: vm.PoolPath(pool.Name, name), Format: found.Format}
	switch {
	case slices.Contains(pool.Volumes, name):
		return copied, nil
	case found.Readable:
		return found.Image, nil
	case found.Layered:
		return copied, problem.Input("QEMU's account cannot read "+found.Path+", and it has a backing file, so it cannot be copied",
			"flatten it with `qemu-img convert -O qcow2`")
	}
	pool.Volumes = append(pool.Volumes, name)
	p.add(nil, steps.ImageCopy(pool.Name, name, "copy "+found.Path+" to where QEMU can read it", found.Path, p.Host.Libvirt.QEMU.GID))
	return copied, nil
}

func (p *planner) planDomain(machine *record.Machine, pool *vm.Pool, base vm.Image, emulated bool) {
	label := machine.Label()
	// The name follows the record, so a seed that was left behind is never stale.
	seedName := fmt.Sprintf("%s.seed-%.4x.iso", machine.Name, sha256.Sum256([]byte(label.Record)))
	seed := vm.Seed{Hostname: strings.ReplaceAll(machine.Name, "_", "-")}
	spec := vm.Spec{
		Name: machine.Domain(), Label: label, CPUs: machine.CPUs, Memory: machine.Memory, Emulated: emulated,
		Disk: vm.PoolPath(pool.Name, diskName(machine)), Base: base, Seed: vm.PoolPath(pool.Name, seedName),
	}
	for _, function := range p.gpuFunctions(machine) {
		spec.Functions = append(spec.Functions, function.Address)
	}
	for _, nic := range machine.NICs {
		seed.Interfaces = append(seed.Interfaces, nic.Guest())
		if nic.PF != "" {
			spec.Functions = append(spec.Functions, steps.VFTarget(nic.PF, nic.VF))
		} else {
			spec.Virtio = append(spec.Virtio, vm.VirtioNIC{Network: networkName(p.Lab.Name, nic), MAC: nic.MAC})
		}
	}
	if !slices.Contains(pool.Volumes, seedName) {
		p.add(machine, steps.Seed(pool.Name, seedName, "create the cloud-init seed of "+machine.Name, seed))
	}
	if p.existing[machine.Name] == nil {
		p.add(machine, steps.Define(spec))
	}
}
