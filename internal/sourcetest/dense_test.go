package sourcetest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// denseForm names the hard-to-read form that a node has, or returns "".
func denseForm(node ast.Node) string {
	switch node := node.(type) {
	case *ast.IfStmt:
		if hidesAssignment(node.Init, node.Cond) {
			return "an assignment hidden in an if"
		}
	case *ast.SwitchStmt:
		if hidesAssignment(node.Init, nil) {
			return "an assignment hidden in a switch"
		}
	case *ast.IndexExpr:
		if literal, ok := node.X.(*ast.CompositeLit); ok && strings.HasPrefix(types.ExprString(literal.Type), "map[bool]") {
			return "a map used as a ternary"
		}
	case *ast.StarExpr:
		if strings.HasPrefix(types.ExprString(node.X), "cmp.Or(") {
			return "a default hidden in *cmp.Or"
		}
	}
	return ""
}

// hidesAssignment allows declarations, and the usual `if x, err = f(); err != nil`.
func hidesAssignment(init ast.Stmt, condition ast.Expr) bool {
	if init == nil {
		return false
	}
	assignment, ok := init.(*ast.AssignStmt)
	if !ok || assignment.Tok == token.DEFINE {
		return !ok
	}
	setsErr := slices.ContainsFunc(assignment.Lhs, func(left ast.Expr) bool { return types.ExprString(left) == "err" })
	return !setsErr || len(assignment.Rhs) > 1 || condition == nil || types.ExprString(condition) != "err != nil"
}

func TestNoLineIsNeedlesslyDense(t *testing.T) {
	positions := token.NewFileSet()
	err := filepath.WalkDir("../..", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".go" {
			return err
		}
		file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if form := denseForm(node); form != "" {
				t.Errorf("%s: %s", positions.Position(node.Pos()), form)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestDenseFormsAreRecognised(t *testing.T) {
	for statement, dense := range map[string]bool{
		"if a.b = c; d {}":                 true,
		"switch a = b; {}":                 true,
		"_ = map[bool]int{true: 1}[a]":     true,
		"_ = *cmp.Or(a, new(1))":           true,
		"if a := b(); a {}":                false,
		"if a.b, err = c(); err != nil {}": false,
	} {
		code, err := parser.ParseExpr("func() { " + statement + " }")
		if err != nil {
			t.Fatal(err)
		}
		found := slices.ContainsFunc(slices.Collect(ast.Preorder(code)), func(node ast.Node) bool { return denseForm(node) != "" })
		if found != dense {
			t.Errorf("%s: dense is %v", statement, found)
		}
	}
}
