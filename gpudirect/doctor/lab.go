package doctor

import (
	"cmp"
	"strings"

	"hydra/internal/base/problem"
)

var labCheck = Check{
	Code:    "lab",
	Passes:  "the lab can be brought up",
	Symptom: "`hydra up` refuses, as for too few VFs",
	run:     checkLab,
}

func checkLab(e *exam) {
	if e.Lab == nil {
		return
	}
	if e.Lab.Obstacle == nil {
		e.pass(e.Lab.Name, "its plan finds no obstacle")
		return
	}
	_, fix, _ := strings.Cut(e.Lab.Obstacle.Error(), "fix: ")
	e.fail(e.Lab.Name, "the lab cannot be brought up here").
		because("%s", problem.Cause(e.Lab.Obstacle)).
		fix(comment(cmp.Or(fix, "see `hydra plan`")))
}
