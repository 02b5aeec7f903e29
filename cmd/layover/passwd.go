package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"layover/gateway/config"
	"layover/mqtt/auth"
)

func (a *app) passwdCommand() *cobra.Command {
	var file string
	var remove bool
	command := &cobra.Command{
		Use:   "passwd USER",
		Short: "Add a user to the password file, or change or delete one",
		Long: "Set a user's password in the configuration's password file, which Mosquitto can read too.\n" +
			"The password is asked for, or read from the first line of standard input.",
		Example: "  layover passwd pump-3\n" +
			"  layover passwd --delete pump-3",
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if file == "" {
				site, err := config.LoadSite(a.config)
				if err != nil {
					return err
				}
				file = site.Auth.PasswordFile
				if file == "" {
					return usagef(`no password file is configured for all listeners; add password_file = "passwd" under [auth], or name one with --file`)
				}
			}
			change, err := a.changeUser(file, args[0], remove)
			if err == nil {
				fmt.Fprintf(a.out, "%s %q in %s. A running gateway needs a reload: layover reload\n", change, args[0], file)
			}
			return err
		},
	}
	command.Flags().StringVar(&file, "file", "", "the password `FILE`, in place of the configuration's")
	command.Flags().BoolVar(&remove, "delete", false, "delete the user")
	return command
}

func (a *app) changeUser(file, user string, remove bool) (change string, err error) {
	if remove {
		return "Deleted", auth.DeleteUser(file, user)
	}
	if err := auth.CheckUser(user); err != nil {
		return "", usageError{err}
	}
	password, err := a.readNewPassword()
	if err != nil {
		return "", err
	}
	if err := auth.CheckPassword(password); err != nil {
		return "", usageError{err}
	}
	if err := createForServiceGroup(file); err != nil {
		return "", err
	}
	added, err := auth.SetPassword(file, user, password)
	if added {
		return "Added", err
	}
	return "Changed the password of", err
}

func (a *app) readNewPassword() ([]byte, error) {
	in, isFile := a.in.(*os.File)
	if !isFile || !term.IsTerminal(int(in.Fd())) {
		lines := bufio.NewScanner(a.in)
		lines.Scan()
		return lines.Bytes(), lines.Err()
	}
	var typed [2][]byte
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(a.errOut, prompt)
		var err error
		typed[i], err = term.ReadPassword(int(in.Fd()))
		fmt.Fprintln(a.errOut)
		if err != nil {
			return nil, err
		}
	}
	if !bytes.Equal(typed[0], typed[1]) {
		return nil, errors.New("the two passwords differ; nothing was changed")
	}
	return typed[0], nil
}
