name: A result or a problem
description: Tell us how Hexloom does on your machine, whether it works or not.
body:
  - type: input
    id: device
    attributes:
      label: Device and system
      placeholder: The model of the phone, board or computer, and the version of its system
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: The output of `hexloom doctor`
      description: It has the paths of Hexloom's files and your `HEXLOOM_` settings, so read it first. If Hexloom does not install, give that error.
      render: text
    validations:
      required: true
  - type: textarea
    id: bench
    attributes:
      label: The output of `hexloom bench model.gguf --json`
      description: It holds no personal data. Without a model, it measures only the devices.
      render: json
  - type: textarea
    id: problem
    attributes:
      label: What went wrong, if anything
      description: Give the command, the program's version and the model's name. "What to send us" in docs/phone.md says which logs help.
