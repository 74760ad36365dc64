package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// scripts/test picks tests by their names, so a test with another name would never run.
func TestEachAreaHoldsItsOwnTestsAndIsDocumented(t *testing.T) {
	manual := read(t, "../docs/development.md")
	defaults := strings.Fields(regexp.MustCompile(`default_areas=\((.*)\)`).FindStringSubmatch(read(t, "../scripts/test"))[1])
	files, _ := filepath.Glob("*_test.go")
	for _, file := range files {
		area, source := strings.TrimSuffix(file, "_test.go"), read(t, file)
		if area == "main" || !strings.HasPrefix(source, "//go:build rig") {
			continue
		}
		isArea := !strings.Contains(area, "_")
		for _, test := range regexp.MustCompile(`(?m)^func Test(\w+)`).FindAllStringSubmatch(source, -1) {
			if !isArea || !strings.HasPrefix(strings.ToLower(test[1]), area) {
				t.Errorf("scripts/test does not find Test%s in %s", test[1], file)
			}
		}
		row := "| `" + area + "` | |"
		if slices.Contains(defaults, area) {
			row = "| `" + area + "` | Yes |"
		}
		if isArea && !strings.Contains(manual, row) {
			t.Errorf("docs/development.md has no row that starts %s", row)
		}
	}
}

func TestEachFolderThatAnAreaCoversExists(t *testing.T) {
	_, table, _ := strings.Cut(read(t, "../docs/development.md"), "| Area | Default |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := strings.Split(table, "\n")
	if len(rows) < 3 {
		t.Fatal("docs/development.md has no table of areas")
	}
	for _, row := range rows[2:] {
		covers := strings.Split(row, "|")[5]
		for _, folder := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(covers, -1) {
			if _, err := os.Stat("../" + folder[1]); err != nil {
				t.Error(err)
			}
		}
	}
}
