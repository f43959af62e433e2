# Replace this with the output of `helm get values mainstay -n mainstay-system -o yaml`.
image:
  repository: registry.example.com/mainstay
