_target_: visenc.encoders.Timm
name: ???  # with the tag of its weights, such as resnet18.a1_in1k
weights: timm/${.name}  # a Hugging Face repository or a .safetensors file; null: from scratch
stages: null  # cut after this feature map; null: the last
frozen: true
size: null  # resize frames to this many pixels a side
pooling: flatten  # or average, spatial_softmax
