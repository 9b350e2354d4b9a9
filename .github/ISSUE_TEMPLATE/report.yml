name: Report a problem or a result
description: An error, a wrong number, two runs that differ, or a run of verify on an Intel GPU.
body:
  - type: textarea
    id: what-happened
    attributes:
      label: What happened, and what did you expect?
      description: Include the whole text of any error. If verify simply passed on your GPU, say so.
    validations:
      required: true
  - type: textarea
    id: verify
    attributes:
      label: The output of `xpu-compile-enable verify --json`
      description: >-
        Run it in the environment that you train in. On an NVIDIA GPU, add `--device cuda`. It lists
        your versions, your device and the state of each patch. If it crashes, paste the error.
      render: json
    validations:
      required: true
  - type: textarea
    id: script
    attributes:
      label: A short script that shows the problem
      render: python
  - type: textarea
    id: check
    attributes:
      label: If two runs differ, the output of `xpu-compile-enable check your_script.py`
      description: It quotes lines and paths from your program, so remove any that are private.
      render: text
