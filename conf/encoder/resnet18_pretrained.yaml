_target_: visenc.encoders.TorchvisionResNet
depth: 18
weights: timm/resnet18.a1_in1k  # a Hugging Face repository or a .safetensors file
stages: 4  # cut after this one
frozen: true  # false: fine-tune; N: freeze the first N stages
size: null  # resize frames to this many pixels a side
pooling: flatten  # or average, spatial_softmax
