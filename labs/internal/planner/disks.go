package planner

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"hydra/internal/base/problem"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/vm"
	"hydra/vm/image"
)

// PoolName is the storage pool that holds a lab's disks.
func PoolName(lab string) string { return "hydra-" + lab }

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
	if key := steps.Key(pool.Name); !slices.Contains(pool.Volumes, path.Base(key.Target)) {
		p.add(nil, key)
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

func diskName(machine *record.Machine) string { return machine.Name + ".qcow2" }

// imageOf stands in for an image that has not been seen: one named for a capture,
// or one that has yet to be downloaded.
func (p *planner) imageOf(spec *labfile.VM) *image.Image {
	unseen := &image.Image{Image: vm.Image{Path: p.Lab.Path(spec.Image.Name), Format: "qcow2"}, Readable: true}
	if spec.Image.Checksum != "" {
		unseen.Path = image.HostCache.Path(spec.Image.Checksum)
	} else if !strings.Contains(spec.Image.Name, "/") {
		unseen.Path = path.Join(vm.ImageDir, spec.Image.Name)
	}
	return cmp.Or(p.Images[spec.Image], unseen)
}

// planDisk returns the image that the VM's disk stands on.
func (p *planner) planDisk(spec *labfile.VM, machine *record.Machine, pool *vm.Pool) (vm.Image, error) {
	found := p.imageOf(spec)
	size := max(spec.Disk, found.Size)
	if spec.Disk != 0 && spec.Disk < found.Size {
		return vm.Image{}, problem.Input(fmt.Sprintf("the disk of %s is to be %s, smaller than its image's %s", spec.Name,
			units.BytesSize(float64(spec.Disk)), units.BytesSize(float64(found.Size))), "raise `disk:`, or leave it out")
	}
	memo := map[string]string{"image": found.Path, "fingerprint": found.Fingerprint, "size": strconv.FormatUint(size, 10)}
	kept := slices.Contains(pool.Volumes, diskName(machine))
	if entry := p.entry(steps.KindDisk, steps.VolumeTarget(pool.Name, diskName(machine))); kept && entry != nil && p.Images[spec.Image] != nil {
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
