package image

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hydra/vm"
)

func qcow2(size uint64) []byte {
	header := make([]byte, 1024)
	copy(header, "QFI\xfb")
	binary.BigEndian.PutUint64(header[24:], size)
	return header
}

func save(t *testing.T, dir string, content []byte) (*Image, error) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, "os.img"), content, 0o644); err != nil {
		t.Fatal(err)
	}
	return Find("os.img", filepath.Join(dir, "os.img"), &vm.Account{UID: 64055, GID: 64055})
}

func TestTheFormatComesFromTheContent(t *testing.T) {
	dir := t.TempDir()
	first, err := save(t, dir, qcow2(3<<30))
	if err != nil || first.Format != "qcow2" || first.Size != 3<<30 {
		t.Fatalf("got %+v, %v", first, err)
	}
	raw, err := save(t, dir, append(make([]byte, 510), 0x55, 0xaa))
	if err != nil || raw.Format != "raw" || raw.Size != 512 || raw.Fingerprint == first.Fingerprint {
		t.Fatalf("got %+v, %v", raw, err)
	}
	if again, _ := save(t, dir, qcow2(3<<30)); again.Fingerprint != first.Fingerprint {
		t.Error("a fresh copy of the same image has another fingerprint")
	}
	for _, content := range []string{"", "QFI\xfb", strings.Repeat("<html>404</html>", 100)} {
		if _, err := save(t, dir, []byte(content)); err == nil || !strings.Contains(err.Error(), "neither qcow2 nor") {
			t.Errorf("%.10q: got %v", content, err)
		}
	}
}

func TestAClosedFolderHidesAnImageFromQEMU(t *testing.T) {
	dir, err := os.MkdirTemp("/tmp", "image")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	for mode, want := range map[os.FileMode]bool{0o700: false, 0o711: true} {
		_ = os.Chmod(dir, mode)
		_, _ = save(t, dir, qcow2(1))
		_ = os.Chmod(filepath.Join(dir, "os.img"), 0o644)
		if found, err := save(t, dir, qcow2(1)); err != nil || found.Readable != want {
			t.Errorf("%v: got %+v, %v", mode, found, err)
		}
	}
}

func TestAMissingImageNamesWhereItWasSought(t *testing.T) {
	for name, want := range map[string]string{
		"absent.qcow2":    "/labs/absent.qcow2 or /var/lib/libvirt/images/absent.qcow2\n",
		"../absent.qcow2": "at /absent.qcow2\n",
	} {
		if _, err := Find(name, filepath.Join("/labs", name), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestThePartitionTableShowsTheFirmware(t *testing.T) {
	for _, c := range []struct{ bootCode, esp, biosOnly, uefiOnly bool }{
		{bootCode: true, biosOnly: true},
		{bootCode: true, esp: true},
		{esp: true, uefiOnly: true},
	} {
		disk := make([]byte, 1<<20)
		copy(disk[510:], "\x55\xaaEFI PART")
		if c.bootCode {
			disk[0] = 0xeb
		}
		if c.esp {
			copy(disk[1024+14*128:], espType)
		}
		if found, err := save(t, t.TempDir(), disk); err != nil || found.BIOSOnly != c.biosOnly || found.UEFIOnly != c.uefiOnly {
			t.Errorf("%+v: got %+v, %v", c, found, err)
		}
	}
}
