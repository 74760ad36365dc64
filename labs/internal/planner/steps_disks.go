package planner

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"hydra/internal/base/problem"
	"hydra/internal/change/steps"
	"hydra/labs/internal/labfile"
	"hydra/vm"
	"hydra/vm/image"
)

// PoolName returns the name of the storage pool that holds a lab's disks.
func PoolName(lab string) string { return "hydra-" + lab }

func diskName(machine string) string { return machine + ".qcow2" }

// addPool creates and starts the lab's storage pool, with its ssh key. It returns the pool, for addDisk and addSeed.
func (a *actions) addPool(base *baseline, inventory *vm.Inventory) (*vm.Pool, error) {
	pool := vm.Pool{Name: PoolName(base.Lab.Name)}
	at := slices.IndexFunc(inventory.Pools, func(other vm.Pool) bool { return other.Name == pool.Name })
	switch {
	case at >= 0 && !inventory.Pools[at].Own:
		return nil, nameTaken("storage pool", pool.Name)
	case at >= 0:
		pool = inventory.Pools[at]
		pool.Volumes = slices.Clone(pool.Volumes)
	case base.PoolDirInUse && base.entry(steps.KindPool, pool.Name) == nil:
		cause := vm.PoolPath(pool.Name) + " holds files that hydra has no record of"
		return nil, problem.New(cause, "move them away, or change the lab's name")
	case base.PoolDirInUse:
		// Someone has undefined the pool. The journal knows what is in its folder.
		for _, entry := range base.Host.Journal {
			if volume, ok := strings.CutPrefix(entry.Target, pool.Name+"/"); ok {
				pool.Volumes = append(pool.Volumes, volume)
			}
		}
	}
	if !pool.Active {
		a.add(steps.Pool(pool.Name, vm.State{Defined: pool.Own}))
	}
	if key := steps.Key(pool.Name); !slices.Contains(pool.Volumes, path.Base(key.Target)) {
		a.add(key)
	}
	return &pool, nil
}

// addDisk creates a VM's disk unless the pool has it, and returns the disk's backing image.
func (a *actions) addDisk(base *baseline, spec *labfile.VM, pool *vm.Pool) (vm.Image, error) {
	found, name := base.imageOf(spec), diskName(spec.Name)
	if spec.Disk != 0 && spec.Disk < found.Size {
		cause := fmt.Sprintf("the disk of %s is to be %s, smaller than its image's %s",
			spec.Name, units.BytesSize(float64(spec.Disk)), units.BytesSize(float64(found.Size)))
		return vm.Image{}, problem.Input(cause, "raise `disk:`, or leave it out")
	}
	size := max(spec.Disk, found.Size)
	memo := map[string]string{"image": found.Path, "fingerprint": found.Fingerprint, "size": strconv.FormatUint(size, 10)}
	kept := slices.Contains(pool.Volumes, name)
	entry := base.entry(steps.KindDisk, steps.VolumeTarget(pool.Name, name))
	if kept && entry != nil && base.Images[spec.Image] != nil {
		if entry.Memo["fingerprint"] != found.Fingerprint {
			cause := fmt.Sprintf("the kept disk of %s was made from %s as it was then, and %s is a different image, which would corrupt it",
				spec.Name, entry.Memo["image"], found.Path)
			fix := "put the old image back, or delete the lab's disks with `hydra down " + base.Lab.Name + " --purge`"
			return vm.Image{}, problem.New(cause, fix)
		}
		if entry.Memo["size"] != memo["size"] {
			a.notes.addf("the disk of %s keeps the size that it was made with", spec.Name)
		}
	}
	backing, err := a.addBackingImage(base, found, pool)
	if err == nil && !kept {
		disk := steps.Disk(pool.Name, name, "create the disk of "+spec.Name+" over "+found.Path, backing, size)
		disk.Memo = memo
		a.addFor(spec.Name, disk)
	}
	return backing, err
}

// addBackingImage returns an image at a path where QEMU can read it. One that QEMU cannot reach, such as
// one in a home folder, is copied into the pool, so that the permissions of the user's file never change.
func (a *actions) addBackingImage(base *baseline, found *image.Image, pool *vm.Pool) (vm.Image, error) {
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
	a.add(steps.ImageCopy(pool.Name, name, "copy "+found.Path+" to where QEMU can read it", found.Path, base.Host.Libvirt.QEMU.GID))
	return copied, nil
}
