from gcdbench.provenance.released import declare_released

if __name__ == "__main__":
    declare_released()
